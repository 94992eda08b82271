//! Asks a driver how much memory its GPU has, which wgpu does not pass on.

/// The working set that Metal recommends: a card's own memory, or the GPU's share of the system's.
#[cfg(target_vendor = "apple")]
pub(super) fn of(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the device is only asked for a property, and is not destroyed.
    let metal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    Some(metal.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(target_os = "linux")]
pub(super) fn of(adapter: &wgpu::Adapter) -> Option<u64> {
    largest_vulkan_heap(adapter)
}

#[cfg(windows)]
pub(super) fn of(adapter: &wgpu::Adapter) -> Option<u64> {
    largest_vulkan_heap(adapter).or_else(|| dx12_budget(adapter))
}

#[cfg(not(any(target_vendor = "apple", target_os = "linux", windows)))]
pub(super) fn of(_: &wgpu::Adapter) -> Option<u64> {
    None
}

/// Of the heaps on the device. A second one is usually the host's window into the first.
#[cfg(any(target_os = "linux", windows))]
fn largest_vulkan_heap(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the adapter is only asked for its properties, and is not destroyed.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = vulkan.shared_instance().raw_instance();
    // SAFETY: the physical device came from this instance, and `vulkan` keeps both alive.
    let properties = unsafe { instance.get_physical_device_memory_properties(vulkan.raw_physical_device()) };
    let heaps = properties.memory_heaps_as_slice().iter();
    heaps
        .filter(|heap| heap.flags.contains(ash::vk::MemoryHeapFlags::DEVICE_LOCAL))
        .map(|heap| heap.size)
        .max()
}

/// What Windows lets this process use before it pages.
#[cfg(windows)]
fn dx12_budget(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the adapter is only asked for its budget, and is not destroyed.
    let dx12 = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // The default group of segments is the local one, which is the card's own memory.
    Some(dx12.raw_adapter().query_video_memory_info(Default::default()).ok()?.Budget)
}

#[test]
fn the_driver_reports_its_memory_in_bytes() {
    let adapter = pollster::block_on(super::Adapter::best()).unwrap();
    let bytes = adapter.memory();
    let plausible = 128 << 20..1 << 44;
    assert!(bytes.is_some_and(|bytes| plausible.contains(&bytes)), "{bytes:?} on {:?}", adapter.info);
}
