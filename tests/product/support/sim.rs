//! NVIDIA's driver library, simulated by `tests/tools/nvml-sim`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::Home;

/// A private copy of a scenario, which a test may change while the binary runs.
pub struct Sim {
    library: &'static Path,
    file: PathBuf,
}

impl Sim {
    /// One of the simulator's own scenarios.
    pub fn scenario(home: &Home, name: &str) -> Self {
        Self::of(home, &std::fs::read_to_string(tool().join(format!("scenarios/{name}.txt"))).unwrap())
    }

    pub fn of(home: &Home, scenario: &str) -> Self {
        static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
        let file = home.path("gpus.txt");
        std::fs::write(&file, format!("{scenario}\n")).unwrap();
        Self { library: LIBRARY.get_or_init(|| build("nvml-sim", &[])), file }
    }

    /// The same, without the newest entry points.
    pub fn with_old_driver(self) -> Self {
        static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
        Self { library: LIBRARY.get_or_init(|| build("nvml-sim-old", &["--old-driver"])), ..self }
    }

    pub fn append(&self, line: &str) {
        let mut file = std::fs::OpenOptions::new().append(true).open(&self.file).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Makes `command` see these cards.
    pub fn attach(&self, mut command: Command) -> Command {
        command.env("LD_LIBRARY_PATH", self.library).env("NVML_SIM_FILE", &self.file);
        command
    }
}

fn tool() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/nvml-sim")
}

fn build(name: &str, options: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let status = Command::new("sh").arg(tool().join("build.sh")).arg(&folder).args(options).status().unwrap();
    assert!(status.success(), "building the NVML simulator needs a C compiler");
    folder
}
