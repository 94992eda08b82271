//! Where a run saves, and when. One that replaces another keeps to a hidden folder until it has ended well.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{OP, SavedRun, Training, TrainingStep};
use crate::base::{Error, Result};
use crate::formats::OutputFolder;

const UNFINISHED: &str = ".unfinished";
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
/// The first step may have a rate of zero, so a run that fails within this many has nothing worth keeping.
const STEPS_WITHOUT_GAIN: usize = 2;

/// What to do about a run that is already in a [`RunFolder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlierRun {
    /// The folder has to be new or empty.
    Refuse,
    /// Go on from its checkpoint. In an empty folder, start from the beginning.
    Resume,
    /// Replace it, once the new run has ended well.
    Overwrite,
}

/// The folder of a fine-tune, which no other run can have for as long as this lives. It saves checkpoints as the run
/// goes, so that a process that is killed loses little.
///
/// ```no_run
/// # pollster::block_on(async {
/// # use brainfloat::{Dataset, Device, EarlierRun, Model, RunFolder};
/// # let device = Device::new(&Default::default()).await?;
/// # let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
/// let mut folder = RunFolder::claim("my-adapter", EarlierRun::Resume)?;
/// let mut training = model.finetune(&Dataset::read("chats.jsonl")?, None, &Default::default())?;
/// folder.begin(&mut training).await?;
/// while let Some(step) = folder.next(&mut training).await? {
///     println!("step {}: loss {}", step.step, step.loss);
/// }
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub struct RunFolder {
    out: OutputFolder,
    /// Where the run saves on its way: `out`, or the hidden folder in it.
    working: PathBuf,
    saved: Option<SavedRun>,
    save_every: Option<NonZeroU32>,
    last_save: Option<Instant>,
    /// Whether the latest step went well and is in no checkpoint.
    is_behind: bool,
    is_finished: bool,
}

impl RunFolder {
    /// Makes the folder if need be, and locks it. It may not be a model's, or one that another run has. If nothing is
    /// ever saved, the folders that this made go again.
    pub fn claim(out: impl AsRef<Path>, earlier: EarlierRun) -> Result<Self> {
        Self::claim_for(out.as_ref(), earlier, ["`EarlierRun::Resume`", "`EarlierRun::Overwrite`"])
    }

    /// As [`claim`](Self::claim), for a front end. Its errors spell the choices as that front end's users do.
    #[doc(hidden)]
    pub fn claim_for(path: &Path, earlier: EarlierRun, [resume, overwrite]: [&str; 2]) -> Result<Self> {
        let out = OutputFolder::claim(path)?;
        Training::check_folder(path)?;
        let unfinished = path.join(UNFINISHED);
        let (working, saved) = match earlier {
            EarlierRun::Resume => match SavedRun::open(&unfinished)? {
                Some(saved) => (unfinished, Some(saved)),
                None => (path.into(), SavedRun::open(path)?),
            },
            EarlierRun::Overwrite if out.is_occupied() => (unfinished, None),
            _ => (path.into(), None),
        };
        let name = path.display();
        match earlier {
            EarlierRun::Refuse if out.is_occupied() => {
                let way_out = format!("{resume} goes on with its run, and {overwrite} replaces it");
                let got = format!("{name}, which already exists and holds files; {way_out}");
                return Err(Error::argument(OP, "a new or empty folder", got));
            }
            EarlierRun::Resume if out.is_occupied() && saved.is_none() => {
                let got = format!("{name}, which has no checkpoint; {overwrite} starts afresh");
                return Err(Error::argument(OP, "a run to resume", got));
            }
            _ => {}
        }
        Ok(Self {
            out,
            working,
            saved,
            save_every: None,
            last_save: None,
            is_behind: false,
            is_finished: false,
        })
    }

    /// The steps between checkpoints after the first step's. The default is 30 seconds' worth.
    #[must_use]
    pub fn save_every(self, steps: Option<NonZeroU32>) -> Self {
        Self { save_every: steps, ..self }
    }

    /// The checkpoint that the run will go on from, until [`begin`](Self::begin).
    pub fn saved(&self) -> Option<&SavedRun> {
        self.saved.as_ref()
    }

    /// Whether an older run stands in the folder until this one has ended.
    pub fn replaces(&self) -> bool {
        self.working != self.out.path()
    }

    /// Brings a new `training` to the checkpoint, and gives false if there is none. Then it clears away whatever else
    /// killed runs have left.
    pub async fn begin(&mut self, training: &mut Training) -> Result<bool> {
        let resumes = self.saved.take().is_some() && training.resume(&self.working).await?;
        self.out.sweep();
        if !resumes {
            self.remove_unfinished();
        }
        Ok(resumes)
    }

    /// As [`Training::next`], and saves after the first step, whenever a checkpoint is due, and at the end. If the
    /// loss overflows, it saves the last good adapter, and the error says where.
    pub async fn next(&mut self, training: &mut Training) -> Result<Option<TrainingStep>> {
        self.is_behind = false;
        let step = match training.next().await {
            Err(Error::Overflow { message }) => {
                return Err(Error::Overflow { message: message + &self.rescue(training).await });
            }
            step => step?,
        };
        match &step {
            Some(step) if step.step < step.steps => {
                self.is_behind = true;
                let is_due = self.last_save.is_none_or(|last| match self.save_every {
                    Some(steps) => step.step % steps == 0,
                    None => last.elapsed() >= SAVE_INTERVAL,
                });
                if is_due {
                    self.save(training).await?;
                }
            }
            _ if self.is_finished => {}
            _ => {
                training.save(self.out.path()).await?;
                self.remove_unfinished();
                self.is_finished = true;
            }
        }
        Ok(step)
    }

    /// Saves the latest step, unless that has been done or the run has failed. Call it before leaving a run early.
    pub async fn save(&mut self, training: &Training) -> Result<()> {
        if std::mem::take(&mut self.is_behind) {
            training.save(&self.working).await?;
            self.last_save = Some(Instant::now());
        }
        Ok(())
    }

    /// Saves what is left of a run that has failed, and gives the end of a message that says where that is.
    async fn rescue(&self, training: &Training) -> String {
        let out = self.out.path().display();
        if self.replaces() && training.report().losses.len() <= STEPS_WITHOUT_GAIN {
            self.remove_unfinished();
            return format!("; {out} is as it was");
        }
        match training.save(&self.working).await {
            Ok(()) if self.replaces() => {
                format!("; {out} keeps its adapter, and {} has the last good one", self.working.display())
            }
            Ok(()) => format!("; {out} has the last good adapter"),
            Err(_) => String::new(),
        }
    }

    fn remove_unfinished(&self) {
        _ = std::fs::remove_dir_all(self.out.path().join(UNFINISHED));
    }
}

impl std::fmt::Debug for RunFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RunFolder({:?})", self.out.path())
    }
}
