//! Fetches one blob: resumed after a break, checked, and only then given its name.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::blob::{Blob, Checksum};
use super::cache::Key;
use super::client::{Client, header};
use super::retry::Failure;
use crate::base::{Error, Result};
use crate::formats::{SNIFF_BYTES, placeholder};

/// Downloads `blob` to `path`. The caller holds the blob's lock.
pub(super) fn download(
    client: &Client,
    commit: &Key,
    file: &str,
    blob: &Blob,
    path: &Path,
    report: &dyn Fn(u64),
) -> Result<()> {
    let mut transfer = Transfer { client, commit, file, blob, report, part: Part::open(blob, path)? };
    // Progress is measured from the furthest point, or a server that always starts over would never end it.
    let mut furthest = transfer.part.len;
    client.persist(|| {
        let result = transfer.run();
        let advanced = transfer.part.len > furthest;
        furthest = furthest.max(transfer.part.len);
        result.map_err(|failure| match failure {
            Failure::Transient(error) if advanced => Failure::Interrupted(error),
            other => other,
        })
    })?;
    transfer.part.finish(path)
}

struct Transfer<'a> {
    client: &'a Client,
    commit: &'a Key,
    file: &'a str,
    blob: &'a Blob,
    report: &'a dyn Fn(u64),
    part: Part<'a>,
}

impl Transfer<'_> {
    /// One attempt to complete and check the part.
    fn run(&mut self) -> Result<(), Failure> {
        let resumed = self.part.len > 0;
        if self.part.len < self.blob.size {
            self.receive()?;
        }
        let cause = if self.part.len != self.blob.size {
            format!("the download is longer than the {} bytes announced; try again", self.blob.size)
        } else if !self.part.checksum.matches() {
            format!("the download does not match its {} checksum; try again", self.part.checksum.name)
        } else {
            return Ok(());
        };
        self.part.clear()?;
        // The fault may lie in what an earlier attempt left.
        let error = self.client.error(self.file, cause);
        Err(if resumed { Failure::Transient(error) } else { Failure::Final(error) })
    }

    /// Appends to the part until it has at least the blob's size.
    fn receive(&mut self) -> Result<(), Failure> {
        let Self { client, file, blob, report, .. } = *self;
        let broken = |cause: io::Error| {
            let cause = format!("the download broke off ({cause}); run again to resume it");
            Failure::Transient(client.error(file, cause))
        };
        report(self.part.len);
        let response = client.get(self.commit, file, self.part.len)?;
        let continues = header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {}-", self.part.len)));
        let whole = match response.status().as_u16() {
            200 => true,
            206 if continues => false,
            404 => return Err(client.error(file, "the server lists this file but does not have it").into()),
            _ => {
                self.part.clear()?;
                return Err(Failure::Transient(client.error(file, "the server sent the wrong byte range")));
            }
        };

        let mut body = response.into_body().into_reader();
        let mut buffer = Vec::new();
        if whole {
            body.by_ref().take(SNIFF_BYTES).read_to_end(&mut buffer).map_err(broken)?;
            if let Some(cause) = placeholder(&buffer) {
                return Err(client.error(file, cause).into());
            }
            self.part.clear()?;
            self.part.append(&buffer)?;
        }
        buffer.resize(1 << 17, 0);
        while self.part.len <= blob.size {
            report(self.part.len);
            match body.read(&mut buffer).map_err(broken)? {
                0 if self.part.len < blob.size => return Err(broken(io::ErrorKind::UnexpectedEof.into())),
                0 => break,
                count => self.part.append(&buffer[..count])?,
            }
        }
        Ok(())
    }
}

/// The start of a blob, under a name that nothing takes for the whole. It outlives a failed run.
struct Part<'a> {
    blob: &'a Blob,
    path: PathBuf,
    file: fs::File,
    len: u64,
    checksum: Checksum,
}

impl<'a> Part<'a> {
    fn open(blob: &'a Blob, whole: &Path) -> Result<Self> {
        let path = whole.with_extension("incomplete");
        let open = fs::File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let mut file = open.map_err(Error::io(&path))?;
        let mut checksum = Checksum::new(blob);
        let len = io::copy(&mut file, &mut checksum).map_err(Error::io(&path))?;
        Ok(Self { blob, path, file, len, checksum })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(Error::io(&self.path))?;
        self.checksum.update(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn clear(&mut self) -> Result<()> {
        self.len = 0;
        self.checksum = Checksum::new(self.blob);
        self.file.set_len(0).map_err(Error::io(&self.path))?;
        io::Seek::rewind(&mut self.file).map_err(Error::io(&self.path))
    }

    /// Syncs before renaming, or a power cut could leave the name without the content.
    fn finish(self, whole: &Path) -> Result<()> {
        crate::formats::sync(&self.file).map_err(Error::io(whole))?;
        fs::rename(&self.path, whole).map_err(Error::io(whole))
    }
}
