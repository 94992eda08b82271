//! The first run on a machine without a desktop.
#![cfg(all(feature = "cli", target_os = "linux"))]

use std::process::Command;

/// libwayland prints its errors only where Mesa's device selection layer is installed, as it is with Debian's and
/// Ubuntu's `mesa-vulkan-drivers`.
#[test]
fn nothing_but_one_plain_line_tells_of_the_device() {
    for runtime_folder in [None, Some("")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_brainfloat"));
        command.args(["compare", "--size", "16", "--json"]).env_remove("XDG_RUNTIME_DIR");
        command.envs(runtime_folder.map(|folder| ("XDG_RUNTIME_DIR", folder)));
        let output = command.output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let allowed: &[_] = match report["device"]["backend"].as_str().unwrap() {
            "cpu" => &[
                "note: No GPU was found, so this runs on the CPU.\n",
                "note: No GPU was found, only a software adapter, so this runs on the CPU.\n",
            ],
            _ => &[""],
        };
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(allowed.contains(&&*stderr), "{stderr}");
    }
}
