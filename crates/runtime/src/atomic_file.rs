//! Replaces a file so that a crash or a full disk leaves either the old contents or the new.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Has `write` fill a new file beside `path`, which takes that name once it is whole and on the disk.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // Renaming would replace a link instead of its target, and a device such as /dev/null by a plain file.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it exists and is not a regular file"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let before_umask = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().prefix(".rtvm-").permissions(before_umask).tempfile_in(folder)?;
    if let Ok(earlier) = path.metadata() {
        // A private file stays private. Some file systems have no modes to set.
        file.as_file().set_permissions(earlier.permissions()).ok();
    }
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    // Some file systems cannot sync a folder. The file is whole either way.
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write_atomically(&path, |file| file.write_all(b"first")).unwrap();
        let failing = |file: &mut File| file.write_all(b"sec").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(write_atomically(&path, failing).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"first");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_replaced_file_keeps_its_mode() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        write_atomically(&path, |file| file.write_all(b"new")).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}
