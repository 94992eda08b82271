//! Logs indices out of range and faults in integer arithmetic, as `shaders/lib/lookup.wgsl` does.

use crate::kernels::{BadLookup, LOGGED_LOOKUPS, Status};

/// An integer's bits, or else [`OVERFLOWED`](crate::kernels::OVERFLOWED) or its like.
pub(super) type Checked = Result<u32, u32>;

pub(super) struct Log<'a> {
    pub status: &'a mut Status,
    pub log: &'a mut [BadLookup],
}

impl Log<'_> {
    /// Adds an entry, if it is the first for the launch with this serial number.
    pub fn report(&mut self, serial: u32, index: u32, limit: u32) {
        if self.status.last_bad_lookup != serial {
            self.status.last_bad_lookup = serial;
            self.log[(self.status.bad_lookups % LOGGED_LOOKUPS) as usize] =
                BadLookup { serial, index, limit };
            self.status.bad_lookups = self.status.bad_lookups.wrapping_add(1);
        }
    }

    /// The result, or else zero once its fault has been reported.
    pub fn or_zero(&mut self, serial: u32, result: Checked) -> u32 {
        result.unwrap_or_else(|fault| {
            self.report(serial, 0, fault);
            0
        })
    }
}
