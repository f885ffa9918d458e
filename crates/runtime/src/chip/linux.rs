//! What Linux says of processors that do not describe themselves as x86 does.

use std::fs;
use std::path::Path;

/// The value of `field` for each processor in the text of `/proc/cpuinfo`.
pub fn values<'a>(cpuinfo: &'a str, field: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
    let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    fields.filter(move |(name, _)| name.trim() == field).map(|(_, value)| value.trim())
}

/// The data caches in a processor's folder under `/sys/devices/system/cpu`.
///
/// Templates take the second level to be one core's own and the third to be the last. So of a shared second level a
/// core gets its share, and where nothing lies beyond, the whole of it counts as the third.
pub fn caches(processor: &Path) -> [Option<usize>; 3] {
    let mut caches = [None; 3];
    for cache in fs::read_dir(processor.join("cache")).into_iter().flatten().flatten() {
        let read = |name: &str| fs::read_to_string(cache.path().join(name)).unwrap_or_default().trim().to_owned();
        let kibibytes = read("size").strip_suffix('K').and_then(|size| size.parse::<usize>().ok());
        let Some(bytes) = kibibytes.filter(|&size| size > 0).map(|size| size << 10) else { continue };
        match (&*read("level"), &*read("type")) {
            ("1", "Data") => caches[0] = Some(bytes),
            ("2", "Unified") => {
                let sharers: u32 =
                    read("shared_cpu_map").chars().filter_map(|c| c.to_digit(16)).map(u32::count_ones).sum();
                caches[1] = Some(bytes / sharers.max(1) as usize);
                caches[2] = caches[2].or(Some(bytes));
            }
            ("3", "Unified") => caches[2] = Some(bytes),
            _ => {}
        }
    }
    caches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caches_of(levels: &[[&str; 4]]) -> [Option<usize>; 3] {
        let processor = tempfile::tempdir().unwrap();
        for (number, values) in levels.iter().enumerate() {
            let folder = processor.path().join(format!("cache/index{number}"));
            fs::create_dir_all(&folder).unwrap();
            for (name, value) in ["level", "type", "size", "shared_cpu_map"].iter().zip(values) {
                fs::write(folder.join(name), format!("{value}\n")).unwrap();
            }
        }
        caches(processor.path()).map(|bytes| bytes.map(|bytes| bytes >> 10))
    }

    #[test]
    fn a_core_gets_its_share_of_the_second_level() {
        let cluster = [["1", "Data", "32K", "80"], ["1", "Instruction", "64K", "80"], ["2", "Unified", "512K", "f0"]];
        assert_eq!(caches_of(&cluster), [Some(32), Some(128), Some(512)]);
        let server = [["3", "Unified", "32768K", "ff,ffffffff"], ["2", "Unified", "1024K", "80,00000000"]];
        assert_eq!(caches_of(&server), [None, Some(1024), Some(32768)]);
        assert_eq!(caches_of(&[["1", "Data", "", "1"], ["2", "Unified", "0K", "1"]]), [None; 3]);
    }
}
