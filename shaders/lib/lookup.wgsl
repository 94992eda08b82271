// Tells the host of an index out of range, or of a fault in integer arithmetic.

// Only the first invocation of a launch that finds one adds an entry to the log.
fn report(index: u32, limit: u32) {
    if atomicExchange(&status.last_bad_lookup, p.serial) != p.serial {
        let entry = atomicAdd(&status.bad_lookups, 1u) % LOGGED_LOOKUPS;
        status.log[entry] = BadLookup(p.serial, index, limit);
    }
}
