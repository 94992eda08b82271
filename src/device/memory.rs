//! How much memory a device may use.

use crate::backend::gpu::Adapter;

/// The most that a device on `adapter` should allocate, where that is known. A browser does not tell.
pub(super) fn gpu_memory(adapter: &Adapter) -> Option<u64> {
    if cfg!(target_arch = "wasm32") {
        return None;
    }
    budget(adapter.info.backend, adapter.info.kind, adapter.memory(), system_memory())
}

/// Chooses between the memory that the `driver` reports and the `system`'s.
fn budget(backend: &str, kind: &str, driver: Option<u64>, system: Option<u64>) -> Option<u64> {
    match (backend, kind) {
        // Past its working set Metal still allocates, but work is then paged or killed.
        ("metal", _) | (_, "discrete") => driver,
        // These borrow from the system, far beyond the little that a driver may have set aside for them.
        (_, "integrated" | "software") => system,
        _ => None,
    }
}

/// Past this, the system would kill the process rather than refuse an allocation.
#[cfg(not(target_arch = "wasm32"))]
pub(super) fn system_memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (total > 0).then_some(total)
}

/// Wasm's 4 GiB, less room for the allocations that cannot be refused.
#[cfg(target_arch = "wasm32")]
pub(super) fn system_memory() -> Option<u64> {
    Some((4 << 30) - (256 << 20))
}

#[test]
fn a_budget_is_the_drivers_unless_the_gpu_borrows_freely_from_the_system() {
    let megabytes = |backend, kind, driver| budget(backend, kind, driver, Some(8192));
    // Apple silicon, and an Intel Mac's two GPUs.
    assert_eq!(megabytes("metal", "integrated", Some(5461)), Some(5461));
    assert_eq!(megabytes("metal", "integrated", Some(1536)), Some(1536));
    assert_eq!(megabytes("metal", "discrete", Some(4080)), Some(4080));
    for backend in ["vulkan", "dx12"] {
        assert_eq!(megabytes(backend, "discrete", Some(24_576)), Some(24_576));
        assert_eq!(megabytes(backend, "integrated", Some(512)), Some(8192));
        assert_eq!(megabytes(backend, "software", Some(2048)), Some(8192));
        assert_eq!(megabytes(backend, "virtual", Some(256)), None);
    }
    assert_eq!(megabytes("gl", "discrete", None), None);
}
