//! A line of the user's code.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub file: String,
    pub line: u32,
    pub function: String,
}

impl Site {
    /// For a file in a traceback, where a script may have no extension. Those in `bin` are launchers.
    pub fn is_users_script(file: &str) -> bool {
        let is_bare = !file_name(file).contains('.') && !file.contains("/bin/");
        Self::is_users_file(file) || is_bare && Self::is_users_file(&format!("{file}.py"))
    }

    /// Installed packages, Python's library, a checkout of PyTorch and generated code are not the user's.
    pub fn is_users_file(file: &str) -> bool {
        const LIBRARIES: [&str; 8] = [
            "-packages/",
            "-packages\\",
            "/lib/python3",
            "/lib64/python3",
            "/lib/python2",
            "\\lib\\",
            "\\Lib\\",
            "torchinductor_",
        ];
        const OF_PYTORCH: [&str; 14] = [
            "_",
            "amp/",
            "ao/",
            "autograd/",
            "compiler/",
            "cuda/",
            "distributed/",
            "functional.py",
            "fx/",
            "jit/",
            "multiprocessing/",
            "nn/",
            "optim/",
            "serialization.py",
        ];
        let is_pytorch =
            |rest: &str| OF_PYTORCH.iter().any(|part| rest.starts_with(part)) || rest.starts_with("utils/");
        let is_source =
            file.rsplit_once('.').is_some_and(|(_, extension)| extension == "py") && !file.starts_with('<');
        // Inductor names its files by a hash, in whichever folder its cache is.
        let name = file_name(file);
        let is_generated = name.len() > 40 && name.starts_with('c') && !name.contains(['_', '-']);
        !is_generated
            && (is_source || file.starts_with("<ipython-input"))
            && !LIBRARIES.iter().any(|part| file.contains(part))
            && !file.split("/torch/").skip(1).any(is_pytorch)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{} ({})", self.file, self.line, self.function)
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

#[test]
fn a_script_needs_no_extension_but_a_launcher_is_not_the_user_s() {
    let files = ["/home/a/train", "train.py", "/venv/bin/torchrun", "<string>", "/venv/lib/python3.11/x"];
    assert_eq!(files.map(Site::is_users_script), [true, true, false, false, false]);
}
