//! Ctrl-C, and the other ways of asking the program to end. None of them leaves a half-written file behind.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::lock;
use crate::cli::terminal::tell;
use crate::cli::{Failure, Outcome};

/// What a request to end does.
#[derive(Clone, Copy)]
pub enum Response {
    Leave,
    /// Ctrl-C only makes [`take_interrupt`] true.
    StopAnswer,
    /// The first request of any kind does that, and prints this note. A second leaves.
    WindDown(&'static str),
}

static RESPONSE: Mutex<Response> = Mutex::new(Response::Leave);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn respond(response: Response) {
    *lock(&RESPONSE) = response;
}

/// Whether a request has come since the last call.
pub fn take_interrupt() -> bool {
    INTERRUPTED.swap(false, Ordering::Relaxed)
}

fn on_request(is_ctrl_c: bool, exit: impl FnOnce()) {
    let response = *lock(&RESPONSE);
    match response {
        Response::StopAnswer if is_ctrl_c => {}
        Response::WindDown(note) => {
            respond(Response::Leave);
            tell("note", note);
        }
        _ => crate::remove_unfinished_files(exit),
    }
    INTERRUPTED.store(true, Ordering::Relaxed);
}

#[cfg(unix)]
pub fn listen() -> Outcome {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    // `nohup` has the process ignore a hang-up, which a handler would undo.
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    let ignores_hang_up = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    let wanted = [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_up).then_some(SIGHUP));
    let mut signals = signal_hook::iterator::Signals::new(wanted).map_err(failure)?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            // Dying of the signal tells a shell to end its loop too.
            on_request(signal == SIGINT, || _ = signal_hook::low_level::emulate_default_handler(signal));
        }
    });
    Ok(())
}

#[cfg(windows)]
pub fn listen() -> Outcome {
    ctrlc::set_handler(|| on_request(true, || std::process::exit(130))).map_err(failure)
}

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::Error(format!("cannot listen for Ctrl-C: {error}"))
}
