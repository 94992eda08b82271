//! Where a run saves. One that replaces another keeps to a hidden folder until it has ended well.

use std::path::{Path, PathBuf};

use crate::{SavedRun, Training};

use crate::cli::folder::OutputFolder;
use crate::cli::{Failure, Outcome};

const UNFINISHED: &str = ".unfinished";

/// What to do about a run that is already there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    Refuse,
    Resume,
    Overwrite,
}

pub struct Destination {
    folder: OutputFolder,
    pub out: PathBuf,
    /// Where the run saves on its way: `out`, or the hidden folder in it.
    pub working: PathBuf,
    /// The checkpoint to go on from.
    pub saved: Option<SavedRun>,
}

impl Destination {
    pub fn claim(out: &Path, earlier: Earlier) -> Outcome<Self> {
        let folder = OutputFolder::claim(out)?;
        Training::check_folder(out)?;
        let unfinished = out.join(UNFINISHED);
        let (working, saved) = match earlier {
            Earlier::Resume => match SavedRun::open(&unfinished)? {
                Some(saved) => (unfinished, Some(saved)),
                None => (out.into(), SavedRun::open(out)?),
            },
            Earlier::Overwrite if folder.is_occupied() => (unfinished, None),
            _ => (out.into(), None),
        };
        let refusal = match earlier {
            Earlier::Refuse => {
                "already exists and is not empty; add --resume to go on with its run or --overwrite to replace it, \
                 or name another folder"
            }
            Earlier::Resume if saved.is_none() => "has no checkpoint to resume; --overwrite starts afresh",
            _ => "",
        };
        if folder.is_occupied() && !refusal.is_empty() {
            return Err(Failure::Error(format!("{} {refusal}", out.display())));
        }
        Ok(Self { folder, out: out.into(), working, saved })
    }

    /// Whether an older run stands in `out` meanwhile.
    pub fn replaces(&self) -> bool {
        self.working != self.out
    }

    /// Clears away what runs that were killed have left, but for the checkpoint that this one goes on from.
    pub fn sweep(&self) {
        self.folder.sweep();
        if self.saved.is_none() {
            self.remove_unfinished();
        }
    }

    pub fn remove_unfinished(&self) {
        _ = std::fs::remove_dir_all(self.out.join(UNFINISHED));
    }

    /// Puts a run that has ended into `out`.
    pub async fn finish(&self, training: &Training) -> Outcome {
        training.save(&self.out).await?;
        self.remove_unfinished();
        Ok(())
    }
}
