//! Ties what only the device can find wrong to the buffers that were computed from it.
//!
//! Three kinds of launch can fail after they are queued: a lookup, whose index may be out of range; arithmetic on
//! integers, which may overflow; and the start of an optimiser's step, which may be one skip too many. Each gets a
//! serial number, which the device reports if it fails. The host knows which serial numbers each buffer depends on,
//! so no other kernel has anything to do.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{DType, Error};
use crate::kernels::{
    BadLookup, Binding, BufferId, DIVIDED_BY_ZERO, Kernel, LOGGED_LOOKUPS, Launch, MAX_SKIPS_IN_A_ROW,
    OVERFLOWED, Status,
};

/// The serial numbers that a buffer's values depend on, as sorted ranges that do not touch.
pub(super) type History = Arc<[Range<u64>]>;

/// A lookup that failed.
#[derive(Clone)]
struct Failure {
    /// Its own number, or all that it may have had if the device's log overflowed.
    serials: Range<u64>,
    /// The index and the length that it was for, unless the log overflowed.
    index: Option<[u32; 2]>,
}

#[derive(Default)]
pub(super) struct Verdicts {
    /// The latest serial number. They start at one.
    issued: u64,
    /// Every verdict up to this serial number is known.
    settled: u64,
    /// By buffer id.
    histories: Vec<Option<History>>,
    /// Sorted by serial number.
    failures: Vec<Failure>,
    /// How far the device's log has been read.
    logged: u32,
    /// The first failure since a call last reported one.
    unreported: Option<Failure>,
    /// The step that ended a run of skips, until a call has reported it.
    stall: Option<u64>,
}

/// What a read needs to know of the moment at which it was submitted.
pub(super) struct Ticket {
    issued: u64,
    subject: Subject,
}

enum Subject {
    Buffer(Option<History>),
    Device,
}

impl Verdicts {
    /// Numbers `launch` if it can fail, and passes its inputs' history on to its outputs.
    pub fn track(&mut self, launch: &mut Launch) {
        let reads_integers = launch.inputs[0].is_some_and(|x| x.dtype == DType::I32);
        let serial = match &mut launch.kernel {
            Kernel::Gather(p) | Kernel::Scatter(_, p) | Kernel::Unpack(p) => Some(&mut p.serial),
            Kernel::Map(formula, p) if formula.can_fail() => Some(&mut p.serial),
            Kernel::Scan(_, p) if reads_integers => Some(&mut p.serial),
            Kernel::BeginStep(p) => Some(&mut p.serial),
            _ => None,
        };
        let mut history = None;
        if let Some(serial) = serial {
            self.issued += 1;
            *serial = self.issued as u32;
            history = Some(std::iter::once(self.issued..self.issued + 1).collect());
        }
        // A map may replace every value. Any other kernel may keep or read what its outputs held.
        let replaces = matches!(&launch.kernel, Kernel::Map(_, p) if p.fills != 0);
        let kept = if replaces { &[][..] } else { &launch.outputs };
        self.pass_on(history, launch.inputs.iter().chain(kept).flatten(), launch.outputs.iter().flatten());
    }

    /// Gives `outputs` the histories of `inputs`, joined with `history`.
    pub fn pass_on<'a>(
        &mut self,
        mut history: Option<History>,
        inputs: impl Iterator<Item = &'a Binding>,
        outputs: impl Iterator<Item = &'a Binding>,
    ) {
        for binding in inputs {
            history = match (history, self.history(binding.buffer)) {
                (Some(ours), Some(theirs)) if !Arc::ptr_eq(&ours, theirs) => self.join(&ours, theirs),
                (ours, theirs) => ours.or_else(|| theirs.cloned()),
            };
        }
        for binding in outputs {
            self.set_history(binding.buffer, history.clone());
        }
    }

    /// Notes that nothing holds `buffer` any more, so that its next tensor starts afresh.
    pub fn forget(&mut self, buffer: BufferId) {
        self.set_history(buffer, None);
    }

    /// For a read of `buffer`, or for a bare wait, that is submitted now.
    pub fn ticket(&self, buffer: Option<BufferId>) -> Ticket {
        let subject = match buffer {
            Some(buffer) => Subject::Buffer(self.history(buffer).cloned()),
            None => Subject::Device,
        };
        Ticket { issued: self.issued, subject }
    }

    /// Whether `status` counts failures that `read_log` has yet to see.
    pub fn is_behind(&self, status: &Status) -> bool {
        status.bad_lookups.wrapping_sub(self.logged) as i32 > 0
    }

    /// Takes in the new entries of the device's `log`, which was read together with `status`.
    pub fn read_log(&mut self, status: &Status, log: &[BadLookup]) {
        if !self.is_behind(status) {
            return;
        }
        let new = status.bad_lookups.wrapping_sub(self.logged);
        let entry = |age: u32| log[(status.bad_lookups.wrapping_sub(age) % LOGGED_LOOKUPS) as usize];
        let first = self.failures.len();
        if new > LOGGED_LOOKUPS {
            // The earliest were overwritten, so none of the lookups among them can be trusted.
            let start = self.failures.last().map_or(0, |last| last.serials.end).max(self.settled + 1);
            let end = self.in_full(entry(LOGGED_LOOKUPS).serial);
            self.failures.push(Failure { serials: start..end, index: None });
        }
        for BadLookup { serial, index, limit } in (1..=new.min(LOGGED_LOOKUPS)).rev().map(entry) {
            let serial = self.in_full(serial);
            self.failures.push(Failure { serials: serial..serial + 1, index: Some([index, limit]) });
        }
        self.unreported.get_or_insert_with(|| self.failures[first].clone());
        self.logged = status.bad_lookups;
    }

    /// Notes that the step with this serial number was one skip too many.
    pub fn note_stall(&mut self, serial: u32) {
        self.stall = Some(self.in_full(serial));
    }

    /// Judges a read that has come back, once its log and its stall have been taken in.
    ///
    /// A bad index fails every read of what depends on it. A stall fails only the first, since the weights are
    /// sound. A bare wait reports either, if nothing has yet.
    pub fn judge(&mut self, ticket: &Ticket) -> Result<(), Error> {
        self.settled = self.settled.max(ticket.issued);
        let (failure, stalled) = match &ticket.subject {
            Subject::Device => (self.unreported.as_ref(), self.stall.is_some()),
            Subject::Buffer(history) => {
                let ranges = history.as_deref().unwrap_or_default();
                let failure = ranges.iter().find_map(|range| self.failure_in(range));
                (failure, ranges.iter().any(|range| self.stalled_in(range)))
            }
        };
        if let Some(error) = failure.map(Failure::to_error) {
            self.unreported = None;
            return Err(error);
        }
        if stalled {
            self.stall = None;
            let message = format!(
                "the optimiser skipped {MAX_SKIPS_IN_A_ROW} steps in a row, because their gradients were not \
                 finite; lower the learning rate, look for NaN in the data, or use bf16 in place of f16"
            );
            return Err(Error::Overflow { message });
        }
        Ok(())
    }

    fn history(&self, buffer: BufferId) -> Option<&History> {
        self.histories.get(buffer.0)?.as_ref()
    }

    fn set_history(&mut self, buffer: BufferId, history: Option<History>) {
        let at = buffer.0;
        if at >= self.histories.len() {
            self.histories.resize(at + 1, None);
        }
        self.histories[at] = history;
    }

    /// Both histories, less the ranges that are known to be sound, so that none grows with a run's length.
    fn join(&self, a: &History, b: &History) -> Option<History> {
        let matters = |range: &&Range<u64>| {
            range.end > self.settled + 1 || self.failure_in(range).is_some() || self.stalled_in(range)
        };
        let mut ranges: Vec<_> = a.iter().chain(b.iter()).filter(matters).cloned().collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        // An equal history is shared, so that the launches that follow need only compare pointers.
        match [a, b].into_iter().find(|known| known[..] == ranges) {
            Some(checker) => Some(checker.clone()),
            None if ranges.is_empty() => None,
            None => Some(ranges.into()),
        }
    }

    fn failure_in(&self, range: &Range<u64>) -> Option<&Failure> {
        let first = self.failures.partition_point(|failure| failure.serials.end <= range.start);
        self.failures.get(first).filter(|failure| failure.serials.start < range.end)
    }

    fn stalled_in(&self, range: &Range<u64>) -> bool {
        self.stall.is_some_and(|serial| range.contains(&serial))
    }

    /// The latest serial number that has these low 32 bits, which are all that the device sees.
    fn in_full(&self, low: u32) -> u64 {
        self.issued.saturating_sub((self.issued as u32).wrapping_sub(low).into())
    }
}

impl Failure {
    fn to_error(&self) -> Error {
        const OP: &str = "gather, scatter, index_select, embedding or cross_entropy";
        match self.index {
            Some([_, OVERFLOWED]) => Error::Overflow {
                message: "an integer left the range of the 32 bits that a device stores it in; use floats"
                    .into(),
            },
            Some([_, DIVIDED_BY_ZERO]) => Error::argument("a division of integers", "a divisor", "zero"),
            // No axis is 2^31 long, so an index from there on is most likely a negative one.
            Some([index, limit]) => Error::index(OP, format!("indices below {limit}"), index as i32),
            None => {
                Error::index(OP, "indices in range", format!("bad ones in over {LOGGED_LOOKUPS} lookups"))
            }
        }
    }
}
