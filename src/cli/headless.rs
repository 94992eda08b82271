//! Keeps Linux's graphics libraries quiet on a machine without a desktop.

/// Mesa's Vulkan layer looks for a Wayland desktop, and libwayland prints errors unless one of two variables gives
/// it an absolute path to look at. `/dev/null` is no socket, so the search then fails in silence.
///
/// `XDG_RUNTIME_DIR` stays as it is, since drivers put files there. Turning the layer off would also turn off
/// `MESA_VK_DEVICE_SELECT`.
///
/// # Safety
///
/// It changes the environment, so no other thread may be running.
pub unsafe fn silence_wayland() {
    let is_absolute =
        |name| std::env::var_os(name).is_some_and(|path| std::path::Path::new(&path).is_absolute());
    if cfg!(target_os = "linux") && !is_absolute("XDG_RUNTIME_DIR") && !is_absolute("WAYLAND_DISPLAY") {
        // SAFETY: the caller has no other thread, which could be reading the environment.
        unsafe { std::env::set_var("WAYLAND_DISPLAY", "/dev/null") };
    }
}
