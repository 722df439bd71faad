use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{
    CWD, FileType, Mode, OFlags, XattrFlags, getxattr, mkdirat, mknodat, openat, readlinkat,
    setxattr,
};
use tempfile::tempdir;

use super::pack::{pack, survey};
use super::stream::{Bytes, Entry, Frame, Kind};
use super::unpack::unpack;
use super::walk::walk;

fn packed(volume: &Path) -> Vec<u8> {
    let mut stream = Vec::new();
    pack(volume, &mut stream).unwrap();
    stream
}

/// All that a restore must bring back, by path.
fn listing(volume: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    walk(volume, &mut |found| {
        let it = &found.metadata;
        let mut content = Vec::new();
        if it.is_file() {
            found
                .open()?
                .unwrap()
                .take(1 << 20)
                .read_to_end(&mut content)?;
        }
        let target = readlinkat(found.parent, found.name, Vec::new()).ok();
        let facts = (
            it.mode(),
            it.uid(),
            it.gid(),
            it.nlink(),
            it.modified()?,
            it.is_file().then_some(it.len()),
        );
        all.insert(
            found.path.into(),
            format!("{facts:?} {target:?} {content:?}"),
        );
        Ok(())
    })
    .unwrap();
    all
}

#[test]
fn volume_comes_back_with_owners_modes_links_holes_and_odd_names() {
    let [from, to] = [tempdir().unwrap(), tempdir().unwrap()];
    let at = |name: &str| from.path().join(name);
    fs::create_dir_all(at("locked/empty")).unwrap();
    fs::write(at("locked/file"), vec![7; 600_000]).unwrap();
    fs::write(
        from.path().join(OsStr::from_bytes(b"-\xff\n not text")),
        "odd",
    )
    .unwrap();
    fs::hard_link(at("locked/file"), at("second")).unwrap();
    fs::hard_link(at("locked/file"), at("third")).unwrap();
    symlink("/etc//./passwd", at("absolute")).unwrap();
    symlink("../..", at("up")).unwrap();
    mknodat(CWD, at("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    let sparse = File::create(at("sparse")).unwrap();
    sparse.write_all_at(b"middle", 1 << 19).unwrap();
    sparse.set_len(1 << 32).unwrap();
    let has_attributes =
        setxattr(at("second"), "user.note", b"\xff\n", XattrFlags::empty()).is_ok();
    // Only root can give files away.
    for name in ["second", "up", "locked"] {
        let _ = lchown(at(name), Some(1234), Some(5678));
    }
    fs::set_permissions(at("second"), Permissions::from_mode(0o4750)).unwrap();
    fs::set_permissions(at("locked"), Permissions::from_mode(0o2555)).unwrap();
    // A path that is longer than any system call takes.
    (0..20).fold(File::open(from.path()).unwrap(), |parent, _| {
        mkdirat(&parent, "d".repeat(250), Mode::RWXU).unwrap();
        openat(&parent, "d".repeat(250), OFlags::RDONLY, Mode::empty())
            .unwrap()
            .into()
    });
    fs::write(to.path().join("from-before"), "").unwrap();

    let stream = packed(from.path());
    assert!(
        stream.len() < 4 << 20 && (590_000..4 << 20).contains(&survey(from.path()).unwrap().bytes)
    );
    // The second time, the volume holds a read-only directory.
    for _ in 0..2 {
        assert_eq!(unpack(to.path(), &stream[..]), Ok(0));
        assert!(listing(to.path()) == listing(from.path()));
    }
    assert!(to.path().join("sparse").metadata().unwrap().blocks() < 10_000);
    let mut note = [0; 2];
    let found = getxattr(to.path().join("third"), "user.note", &mut note);
    assert!(!has_attributes || (found, &note) == (Ok(2), b"\xff\n"));
}

#[test]
fn stream_that_ends_early_is_refused() {
    let [from, to] = [tempdir().unwrap(), tempdir().unwrap()];
    fs::write(from.path().join("file"), "content").unwrap();
    let stream = packed(from.path());
    assert!((0..stream.len()).all(|length| unpack(to.path(), &stream[..length]).is_err()));
}

#[test]
fn block_volume_is_copied_whole_into_one_that_is_large_enough() {
    let directory = tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| directory.path().join(name));
    fs::write(&from, b"a\0\0b").unwrap();
    fs::write(&to, "123").unwrap();
    assert!(
        unpack(&to, &packed(&from)[..])
            .unwrap_err()
            .contains("has 3 bytes, and the backup 4")
    );
    fs::write(&to, "12345").unwrap();
    unpack(&to, &packed(&from)[..]).unwrap();
    assert_eq!(fs::read(&to).unwrap(), b"a\0\0b5");
}

fn stream_of(entries: Vec<(usize, &str, Kind)>) -> io::Result<Vec<u8>> {
    let mut stream = Vec::new();
    for (depth, name, kind) in [(0, "", Kind::Directory)].into_iter().chain(entries) {
        let name = Bytes::of(name);
        let entry = Entry {
            depth,
            name,
            kind,
            mode: 0o700,
            user: 0,
            group: 0,
            modified: (0, 0),
            attributes: vec![],
        };
        Frame::Entry(entry).write(&mut stream)?;
    }
    Frame::End.write(&mut stream).map(|()| stream)
}

#[test]
fn name_that_comes_twice_is_replaced_and_no_link_is_followed() -> io::Result<()> {
    let outside = tempdir()?;
    let volume = outside.path().join("volume");
    fs::create_dir(&volume)?;
    let file = |size| Kind::File { size };
    let link = |target: &str| Kind::Symlink {
        target: Bytes::of(target),
    };
    let entries = vec![
        (1, "log", link("../new")),
        (1, "log", file(1)),
        (1, "log", file(2)),
        (
            1,
            "log",
            Kind::HardLink {
                target: Bytes::of("log"),
            },
        ),
        (1, "data", link("..")),
        (1, "data", Kind::Directory),
        (2, "first", file(3)),
        (1, "data", Kind::Directory),
        (2, "second", file(4)),
        (1, "lock", Kind::Directory),
        (2, "inside", file(0)),
        (1, "lock", file(5)),
    ];
    unpack(&volume, &stream_of(entries)?[..]).unwrap();
    let size = |name| volume.join(name).symlink_metadata().unwrap().len();
    assert_eq!(
        ["log", "data/first", "data/second", "lock"].map(size),
        [2, 3, 4, 5]
    );
    assert_eq!(fs::read_dir(outside.path())?.count(), 1);
    Ok(())
}

#[test]
fn no_entry_leads_out_of_the_volume() -> io::Result<()> {
    let outside = tempdir()?;
    let volume = outside.path().join("volume");
    fs::create_dir(&volume)?;
    fs::write(outside.path().join("secret"), "secret")?;
    let file = || Kind::File { size: 0 };
    let link = |target: &str| Kind::Symlink {
        target: Bytes::of(target),
    };
    let hard = |target: &str| Kind::HardLink {
        target: Bytes::of(target),
    };
    for entries in [
        vec![(1, "../new", file())],
        vec![(1, "..", Kind::Directory), (2, "new", file())],
        vec![(1, "up", link("..")), (2, "new", file())],
        vec![(1, "new", hard("../secret"))],
        vec![(1, "up", link("..")), (1, "new", hard("up/secret"))],
        vec![(0, "/", Kind::Directory)],
    ] {
        assert!(unpack(&volume, &stream_of(entries)?[..]).is_err());
        assert_eq!(fs::read_dir(outside.path())?.count(), 2);
        let secret = outside.path().join("secret").metadata()?;
        assert_eq!((secret.len(), secret.nlink()), (6, 1));
    }
    Ok(())
}

#[test]
fn stored_stream_is_still_read() {
    let volume = tempdir().unwrap();
    let frames: [&[u8]; 4] = [
        br#"E{"depth":0,"name":"/volume","kind":"directory","mode":16832,"user":0,"group":0,"modified":[1,0]}"#,
        br#"E{"depth":1,"name":"a","kind":{"file":{"size":3}},"mode":33152,"user":0,"group":0,"modified":[1,0]}"#,
        b"C\0\0\0\0\0\0\0\x01hi",
        b"",
    ];
    let stream = frames
        .map(|frame| [&u32::try_from(frame.len()).unwrap().to_be_bytes(), frame].concat())
        .concat();
    unpack(volume.path(), &stream[..]).unwrap();
    assert_eq!(fs::read(volume.path().join("a")).unwrap(), b"\0hi");
}
