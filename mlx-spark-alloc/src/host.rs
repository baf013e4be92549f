//! How much main memory Linux and this process's control groups allow.

use std::fs::read_to_string;
use std::path::Path;

use crate::Capacity;

/// The names of one cgroup version's files.
struct Controller {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The entries of `memory.stat` for the page cache, which the kernel gives up on demand.
    page_cache: [&'static str; 2],
}

const V1: Controller = Controller {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    page_cache: ["total_inactive_file", "total_active_file"],
};

const V2: Controller = Controller {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    page_cache: ["inactive_file", "active_file"],
};

/// Main memory as this process may use it: `MemTotal` and `MemAvailable`, narrowed by each
/// enclosing cgroup. The page cache counts as available. Without `/proc` there is no bound.
pub fn host_capacity() -> Capacity {
    capacity_under(Path::new("/"))
}

fn capacity_under(root: &Path) -> Capacity {
    let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let kibibytes = |key| field(&meminfo, key).map_or(usize::MAX, |n| n.saturating_mul(1024));
    let mut capacity =
        Capacity { total: kibibytes("MemTotal:"), available: kibibytes("MemAvailable:") };

    let membership = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    for (controller, group) in membership.lines().filter_map(memory_group) {
        for ancestor in group.ancestors() {
            controller.narrow(&root.join(controller.mount).join(ancestor), &mut capacity);
        }
    }
    capacity
}

/// Reads a line of `/proc/self/cgroup`, if it is about memory.
fn memory_group(line: &str) -> Option<(&'static Controller, &Path)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let path = Path::new(path.trim_start_matches('/'));
    if controllers.is_empty() {
        Some((&V2, path))
    } else {
        controllers.split(',').any(|name| name == "memory").then_some((&V1, path))
    }
}

impl Controller {
    fn narrow(&self, folder: &Path, capacity: &mut Capacity) {
        let read = |name| read_to_string(folder.join(name)).unwrap_or_default();
        // A group without a limit has no such file, or one that says `max`.
        let Ok(limit) = read(self.limit).trim().parse::<usize>() else { return };
        let usage: usize = read(self.usage).trim().parse().unwrap_or(0);
        let stat = read("memory.stat");
        let page_cache = self.page_cache.iter().filter_map(|key| field(&stat, key)).sum();
        let left = limit.saturating_sub(usage.saturating_sub(page_cache));
        capacity.total = capacity.total.min(limit);
        capacity.available = capacity.available.min(left);
    }
}

/// The number after `key` in a table of `key number` lines.
fn field(table: &str, key: &str) -> Option<usize> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  800 kB\n");

    fn capacity_with(files: &[(&str, &str)]) -> (usize, usize) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let capacity = capacity_under(root.path());
        (capacity.total, capacity.available)
    }

    #[test]
    fn available_memory_is_not_free_memory() {
        assert_eq!(capacity_with(&[MEMINFO]), (1_024_000, 819_200));
        assert_eq!(capacity_with(&[]), (usize::MAX, usize::MAX));
    }

    #[test]
    fn an_enclosing_v2_group_binds_and_its_page_cache_is_available() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
            ("sys/fs/cgroup/outer/memory.max", "5000\n"),
            ("sys/fs/cgroup/outer/memory.current", "4000\n"),
            ("sys/fs/cgroup/outer/memory.stat", "anon 1\ninactive_file 300\nactive_file 200\n"),
        ];
        assert_eq!(capacity_with(&files), (5000, 1500));
    }

    #[test]
    fn a_container_sees_its_v1_group_at_the_mount_point() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n"),
        ];
        assert_eq!(capacity_with(&files), (9000, 7000));
    }
}
