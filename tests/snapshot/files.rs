//! Snapshots in files and in streams that hold more.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::{env, thread};

use serde::{Deserialize, Serialize, Serializer};
use transom::{SnapshotError, Window};

pub fn window_of(len: u64) -> Window<u64> {
    let window = Window::builder().max_len(usize::MAX).build().unwrap();
    (0..len).for_each(|n| window.insert(n));
    window
}

fn len_in(path: &Path) -> Result<usize, SnapshotError> {
    Ok(Window::<u64>::builder()
        .max_len(usize::MAX)
        .restore_from_path(path)?
        .read()
        .len())
}

pub fn files_in(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn a_path_is_created_and_then_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("logins");
    let missing = len_in(&path).unwrap_err();
    assert!(missing.is_not_found() && missing.to_string().contains("logins"));
    for len in [20_000, 3, 0] {
        window_of(len).save_to_path(&path).unwrap();
        assert_eq!(
            (len_in(&path).unwrap(), files_in(directory.path())),
            (len as usize, 1)
        );
    }

    File::options()
        .append(true)
        .open(&path)
        .unwrap()
        .write_all(b"\n")
        .unwrap();
    assert!(matches!(len_in(&path), Err(SnapshotError::Malformed(_))));
    assert!(
        window_of(1)
            .save_to_path(directory.path().join("no/such"))
            .unwrap_err()
            .is_not_found()
    );
    let error = window_of(1).save_to_path(directory.path()).unwrap_err();
    assert!(error.to_string().ends_with("not a regular file"));
}

#[test]
fn one_unbuffered_file_can_hold_several_snapshots() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("all");
    let mut file = File::create(&path).unwrap();
    [20_000, 2]
        .into_iter()
        .for_each(|len| window_of(len).save(&mut file).unwrap());
    file.write_all(b"offsets").unwrap();

    let (mut file, mut rest) = (File::open(&path).unwrap(), String::new());
    for len in [20_000, 2] {
        assert_eq!(
            Window::<u64>::builder()
                .max_len(99_999)
                .restore(&file)
                .unwrap()
                .read()
                .len(),
            len
        );
    }
    file.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "offsets");
}

#[test]
#[cfg(unix)]
fn a_link_and_the_permissions_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = tempfile::tempdir().unwrap();
    let [path, link] = ["real", "link"].map(|name| directory.path().join(name));
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    window_of(1).save_to_path(&path).unwrap();
    assert_eq!(mode(), 0o600);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    window_of(2).save_to_path(&link).unwrap();
    assert_eq!(
        (len_in(&path).unwrap(), mode(), link.is_symlink()),
        (2, 0o640, true)
    );
}

#[test]
#[cfg(unix)]
fn links_to_a_file_that_does_not_exist_yet_are_followed() {
    use std::os::unix::fs::symlink;
    let directory = tempfile::tempdir().unwrap();
    let [first, second, path] =
        ["first", "data/second", "data/real"].map(|name| directory.path().join(name));
    fs::create_dir(directory.path().join("data")).unwrap();
    symlink("data/second", &first).unwrap();
    symlink("real", &second).unwrap();
    window_of(2).save_to_path(&first).unwrap();
    assert!(first.is_symlink() && second.is_symlink());
    assert_eq!(len_in(&path).unwrap(), 2);
}

#[test]
fn a_missing_directory_is_not_a_first_start() {
    let directory = tempfile::tempdir().unwrap();
    let volume = directory.path().join("volume");
    let names_it = |path: &Path| {
        let error = len_in(path).unwrap_err();
        let expected = format!("the directory {volume:?} does not exist");
        assert!(
            !error.is_not_found() && error.to_string().ends_with(&expected),
            "{error}"
        );
    };
    names_it(&volume.join("logins"));
    #[cfg(unix)]
    {
        let link = directory.path().join("link");
        std::os::unix::fs::symlink(volume.join("logins"), &link).unwrap();
        names_it(&link);
    }
    fs::create_dir(&volume).unwrap();
    assert!(len_in(&volume.join("logins")).unwrap_err().is_not_found());
    assert!(
        len_in("no-such-snapshot".as_ref())
            .unwrap_err()
            .is_not_found()
    );
}

/// Only root can give a file away, so another user checks nothing here.
#[test]
#[cfg(target_os = "linux")]
fn the_owner_and_group_stay_or_else_the_group_loses_access() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let directory = tempfile::tempdir().unwrap();
    if directory.path().metadata().unwrap().uid() != 0 {
        return eprintln!("skipped: it needs root");
    }
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    let path = directory.path().join("logins");
    let replaced_by = |user, group| {
        window_of(1).save_to_path(&path).unwrap();
        chown(&path, Some(1_234), Some(1_234)).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                // SAFETY: they take no pointers, and change only how this thread's use of files is judged.
                unsafe { (libc::setfsgid(group), libc::setfsuid(user)) };
                window_of(2).save_to_path(&path).unwrap();
            });
        });
        assert_eq!(len_in(&path).unwrap(), 2);
        let new = path.metadata().unwrap();
        (new.uid(), new.gid(), new.mode() & 0o777)
    };
    assert_eq!(replaced_by(0, 0), (1_234, 1_234, 0o640));
    assert_eq!(replaced_by(77, 1_234), (77, 1_234, 0o640));
    assert_eq!(replaced_by(77, 77), (77, 77, 0o600));
}

/// Stops its process in the middle of a save, until that process's input ends.
#[derive(Clone, Deserialize)]
struct Stalling(u64);

impl Serialize for Stalling {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 == 20_000 {
            io::stderr().write_all(b"!").unwrap();
            io::stdin().read_to_end(&mut Vec::new()).unwrap();
        }
        self.0.serialize(serializer)
    }
}

/// Runs this test again in a child, and returns once that is part of the way through a save to `path`.
fn stalled_save(path: &Path) -> Child {
    let mut child = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact"])
        .env("TRANSOM_STALL_WHILE_SAVING", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// In the child of [`stalled_save`], makes the save and exits.
fn save_if_child() {
    if let Some(path) = env::var_os("TRANSOM_STALL_WHILE_SAVING") {
        let window = Window::builder().max_len(usize::MAX).build().unwrap();
        (0..=20_000).for_each(|n| window.insert(Stalling(n)));
        process::exit(window.save_to_path(path).is_err().into());
    }
}

#[test]
fn a_crash_leaves_the_last_snapshot_whole() {
    save_if_child();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("logins");
    window_of(3).save_to_path(&path).unwrap();
    kill(stalled_save(&path));

    assert_eq!(len_in(&path).unwrap(), 3);
    let mut files = fs::read_dir(directory.path())
        .unwrap()
        .map(|file| file.unwrap().path());
    let partial = files.find(|file| *file != path).unwrap();
    assert!(fs::metadata(&partial).unwrap().len() > 64 << 10);
    assert!(matches!(len_in(&partial), Err(SnapshotError::Truncated)));
}

#[test]
fn a_save_removes_what_killed_saves_left_and_nothing_that_is_being_written() {
    save_if_child();
    let directory = tempfile::tempdir().unwrap();
    let [path, other] = ["logins", "other.tmp"].map(|name| directory.path().join(name));
    fs::write(&other, "not a save's").unwrap();
    let mut running = stalled_save(&path);
    for _ in 0..3 {
        kill(stalled_save(&path));
        assert_eq!(files_in(directory.path()), 3);
    }
    window_of(3).save_to_path(&path).unwrap();
    assert_eq!((len_in(&path).unwrap(), files_in(directory.path())), (3, 3));

    // Waiting ends its input.
    assert!(running.wait().unwrap().success());
    assert_eq!(len_in(&path).unwrap(), 20_001);
    assert!(other.exists() && files_in(directory.path()) == 2);
}

#[test]
fn threads_that_save_to_one_directory_all_succeed() {
    let directory = tempfile::tempdir().unwrap();
    thread::scope(|scope| {
        for name in ["a", "a", "b", "c"] {
            let (window, path) = (window_of(2), directory.path().join(name));
            scope.spawn(move || (0..50).for_each(|_| window.save_to_path(&path).unwrap()));
        }
    });
    assert_eq!(files_in(directory.path()), 3);
}

/// Runs `work` with a limit on this process's file sizes, which fails a write part of the way through, as a full
/// disk does. The test must be `alone`.
#[cfg(unix)]
pub fn on_a_full_disk<R>(work: impl FnOnce() -> R) -> R {
    let mut usual = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointers are to live structs, and an ignored signal runs no handler.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_FSIZE, &mut usual), 0);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let small = libc::rlimit {
            rlim_cur: 100_000,
            ..usual
        };
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &small), 0);
        let result = work();
        libc::setrlimit(libc::RLIMIT_FSIZE, &usual);
        result
    }
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_last_snapshot_whole() {
    crate::common::alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("logins");
        window_of(3).save_to_path(&path).unwrap();
        let result = on_a_full_disk(|| window_of(20_000).save_to_path(&path));
        assert!(
            matches!(result, Err(SnapshotError::Io(error)) if error.kind() == std::io::ErrorKind::FileTooLarge)
        );
        assert_eq!((len_in(&path).unwrap(), files_in(directory.path())), (3, 1));
    });
}
