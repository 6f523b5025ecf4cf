//! From the initial RAM disk to the sandbox's own root: the image, with the scratch disk laid over it.

use core::ffi::CStr;

use crate::kernel::{self, check};

const READ_ONLY: usize = 1;
const NO_ATIME: usize = 1 << 10;
const MOVE: usize = 1 << 13;

pub fn assemble() {
    // The modules are numbered in the order of their dependencies.
    for number in 0..100 {
        let mut path = *b"/module-00\0";
        (path[8], path[9]) = (b'0' + number / 10, b'0' + number % 10);
        if !kernel::load_module(&path) {
            break;
        }
    }
    let mount = |source: &CStr, target: &CStr, kind: &CStr, flags, options: &CStr| {
        kernel::make_folder(target);
        kernel::mount(source, target, kind, flags, options)
    };
    check(b"mount devtmpfs", mount(c"dev", c"/dev", c"devtmpfs", 0, c""));
    check(
        b"mount the image, which needs virtio_mmio, virtio_blk and squashfs",
        mount(c"/dev/vda", c"/image", c"squashfs", READ_ONLY, c""),
    );
    check(
        b"mount the scratch disk, which needs ext4",
        mount(c"/dev/vdb", c"/scratch", c"ext4", NO_ATIME, c"noinit_itable,nobarrier"),
    );
    kernel::make_folder(c"/scratch/upper");
    kernel::make_folder(c"/scratch/work");
    let layers = c"lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work";
    check(b"mount the overlay", mount(c"root", c"/sandbox", c"overlay", NO_ATIME, layers));
    check(b"move /dev", mount(c"/dev", c"/sandbox/dev", c"", MOVE, c""));
    kernel::enter(c"/sandbox");
    check(b"move the root", kernel::mount(c".", c"/", c"", MOVE, c""));
    kernel::change_root(c".");

    // Commands expect these, but many can do without.
    mount(c"proc", c"/proc", c"proc", 0, c"");
    mount(c"sys", c"/sys", c"sysfs", 0, c"");
    mount(c"pts", c"/dev/pts", c"devpts", 0, c"");
    mount(c"shm", c"/dev/shm", c"tmpfs", 0, c"");
    kernel::make_folder(c"/tmp");
    kernel::link(c"/proc/self/fd", c"/dev/fd");
    kernel::link(c"fd/0", c"/dev/stdin");
    kernel::link(c"fd/1", c"/dev/stdout");
    kernel::link(c"fd/2", c"/dev/stderr");
    kernel::raise_loopback();
    // A container's engine supplies these at its start, so an exported root has an empty file.
    kernel::set_host_name(b"localhost");
    kernel::make_folder(c"/etc");
    kernel::append(
        c"/etc/hosts",
        b"\n127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n",
    );
}
