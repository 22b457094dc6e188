use std::fs::Permissions;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use super::*;

fn says_ours(file: &File) -> bool {
    head(file, 4) == b"ours"
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn no_operation_changes_a_link_a_read_only_file_or_another_s_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for (name, text) in [("target", "ours"), ("protected", "ours"), ("theirs", "notes")] {
        fs::write(path(name), text).unwrap();
    }
    set_mode(&path("protected"), 0o444);
    symlink("target", path("link")).unwrap();
    symlink("nowhere", path("dangling")).unwrap();
    let operations: [fn(&Path) -> io::Result<()>; 7] = [
        |path| create(path, |out| out.write_all(b"new")),
        |path| replace(path, says_ours, |out| out.write_all(b"new")),
        |path| replace_unsynced(path, says_ours, b"new"),
        |path| overwrite_json(path, says_ours, "{}"),
        |path| remove(path, says_ours),
        |path| Appender::open(path, says_ours)?.truncate(0),
        |path| Appender::create(path)?.truncate(0),
    ];
    for operation in operations {
        for name in ["link", "dangling", "protected", "theirs"] {
            assert_eq!(operation(&path(name)).unwrap_err().kind(), io::ErrorKind::AlreadyExists, "{name}");
        }
    }
    let texts = ["link", "protected", "theirs"].map(|name| fs::read_to_string(path(name)).unwrap());
    assert_eq!(texts, ["ours", "ours", "notes"]);
    assert!(path("link").is_symlink() && path("dangling").is_symlink());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
}

#[test]
fn a_file_that_appears_during_the_writing_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("first"), folder.path().join("second"));
    create(&first, |_| fs::write(&first, "notes")).unwrap_err();
    replace(&second, says_ours, |_| fs::write(&second, "notes")).unwrap_err();
    assert_eq!([fs::read(first).unwrap(), fs::read(second).unwrap()], [b"notes"; 2]);
}

#[test]
fn an_edit_goes_through_a_link_keeps_permissions_and_respects_them() {
    let folder = tempfile::tempdir().unwrap();
    let (link, target) = (folder.path().join("link"), folder.path().join("target"));
    save_edit(&target, b"old").unwrap();
    assert_eq!(target.metadata().unwrap().mode() & 0o777, 0o600);
    set_mode(&target, 0o640);
    symlink(&target, &link).unwrap();
    save_edit(&link, b"new").unwrap();
    assert!(link.is_symlink() && target.metadata().unwrap().mode() & 0o777 == 0o640);
    set_mode(&target, 0o444);
    assert_eq!(save_edit(&link, b"newer").unwrap_err().to_string(), "it is read-only");
    assert_eq!(fs::read(&target).unwrap(), b"new");
}

#[test]
fn a_failure_leaves_the_old_file_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    fs::write(&path, "ours").unwrap();
    replace(&path, says_ours, |out| out.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into())))
        .unwrap_err();
    assert_eq!(fs::read(&path).unwrap(), b"ours");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn json_is_overwritten_by_shorter_and_by_longer_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (json, stored) in [("[1, 2]", "[1, 2]"), ("[]", "[]    "), ("[1, 2, 3]", "[1, 2, 3]")] {
        overwrite_json(file.path(), in_own_folder, json).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    }
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read(&path).unwrap());
        replace(&path, says_ours, |out| out.write_all(b"page")).unwrap();
        assert_eq!(reader.join().unwrap(), b"page");
    });
    assert!(path.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_folder_is_claimed_whole_or_not_at_all_and_a_late_file_survives() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("run");
    fs::create_dir_all(folder.join("inner")).unwrap();
    fs::write(folder.join("inner/data"), "12345").unwrap();
    let claim = |folder: &Path| OwnedTree::claim(folder, |path| !path.ends_with("notes"));
    symlink(&folder, home.path().join("link")).unwrap();
    assert!(claim(&home.path().join("link")).is_none() && claim(&folder.join("inner/data")).is_none());

    let tree = claim(&folder).unwrap();
    assert_eq!(tree.bytes, 5);
    fs::write(folder.join("notes"), "mine").unwrap();
    assert!(claim(&folder).is_none());
    tree.remove(&[]).unwrap_err();
    assert!(folder.join("notes").exists() && !folder.join("inner").exists());
}

#[test]
fn only_a_private_folder_with_a_socket_is_taken_for_a_recorder_s() {
    let home = tempfile::tempdir().unwrap();
    for (name, mode, socket, stays) in [
        ("stormlog-tui-1", 0o700, true, false),
        ("stormlog-tui-2", 0o700, false, true),
        ("stormlog-tui-3", 0o755, true, true),
        ("other", 0o700, true, true),
    ] {
        let folder = home.path().join(name);
        fs::create_dir(&folder).unwrap();
        set_mode(&folder, mode);
        let _socket = socket.then(|| UnixListener::bind(folder.join("control")).unwrap());
        remove_socket_folder(&folder);
        assert_eq!(folder.exists(), stays, "{name}");
    }
}
