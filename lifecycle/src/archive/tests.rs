use super::*;

const FORMAT_1: &str = r#"{"podsyncerBackup":1,"header":{"taken":"2030-01-01T00:00:00Z","name":"demo","namespace":"team","host":"0a1b2c3d","serviceRange":"10.96.0.0/16","apiServerImage":"a:1","values":null,"authority":{"ca.crt":"pem"}}}
{"key":"/namespaces/default","value":"azhzAA=="}
null
"#;

#[derive(Debug, PartialEq)]
struct Content {
    header: Header,
    entries: Vec<Entry>,
    volumes: Vec<(Volume, Vec<Vec<u8>>)>,
}

/// As the release that wrote format 1 did.
fn pack(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn read(bytes: &[u8]) -> Result<Content> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (header, mut reader) = Reader::open(file.path())?;
    let entries = std::iter::from_fn(|| reader.entry().transpose()).collect::<Result<_>>()?;
    let mut reader = reader.volumes()?;
    let mut volumes = Vec::new();
    while let Some(volume) = reader.volume()? {
        volumes.push((
            volume,
            std::iter::from_fn(|| reader.frame().transpose()).collect::<Result<_>>()?,
        ));
    }
    Ok(Content {
        header,
        entries,
        volumes,
    })
}

fn with_volumes() -> Content {
    let volume =
        r#"{"claim":{"metadata":{"name":"data"}},"survey":{"bytes":3,"owner":[7,8],"groups":[8]}}"#;
    let volume: Volume = serde_json::from_str(volume).unwrap();
    let volumes = vec![
        (volume.clone(), vec![vec![1; 500], b"abc".to_vec()]),
        (volume, vec![]),
    ];
    Content {
        volumes,
        ..read(&pack(FORMAT_1)).unwrap()
    }
}

fn write(content: &Content, compresses: bool) -> Result<Vec<u8>> {
    let mut written = Vec::new();
    let mut writer = Writer::new(&mut written, &content.header, compresses)?;
    content
        .entries
        .iter()
        .try_for_each(|entry| writer.line(entry))?;
    let mut writer = writer.volumes()?;
    for (volume, frames) in &content.volumes {
        writer.begin(volume)?;
        frames.iter().try_for_each(|frame| writer.frame(frame))?;
        writer.end()?;
    }
    writer.finish()?;
    Ok(written)
}

#[test]
fn format_1_is_read_as_a_backup_without_volumes() {
    let content = read(&pack(FORMAT_1)).unwrap();
    assert_eq!(
        (&*content.header.name, &*content.entries[0].value),
        ("demo", &b"k8s\0"[..])
    );
    assert!(content.volumes.is_empty());
}

#[test]
fn format_2_is_the_lines_of_format_1_and_then_frames() {
    let content = with_volumes();
    let [plain, compressed] = [false, true].map(|compresses| write(&content, compresses).unwrap());
    assert!(
        [&plain, &compressed]
            .iter()
            .all(|written| read(written).unwrap() == content)
    );
    assert!(compressed.len() + 400 < plain.len());
    let lines = std::io::read_to_string(GzDecoder::new(&plain[..])).unwrap();
    assert_eq!(lines, FORMAT_1.replace("Backup\":1", "Backup\":2"));
    assert!(
        plain
            .windows(11)
            .any(|bytes| bytes == b"\0\0\0\x03\0\0\0\x03abc")
            && plain.ends_with(&[0; 8])
    );
}

#[test]
fn file_that_is_cut_or_changed_anywhere_is_refused() {
    for whole in [pack(FORMAT_1), write(&with_volumes(), true).unwrap()] {
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
        assert!(read(&[&whole[..], b"more"].concat()).is_err());
        // The first ten bytes are gzip's header, part of which means nothing.
        for at in 10..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(
                read(&changed)
                    .ok()
                    .is_none_or(|content| content == read(&whole).unwrap()),
                "byte {at}"
            );
        }
    }
    let fault = |text: &str| read(&pack(text)).unwrap_err().to_string();
    assert!(fault(FORMAT_1.trim_end_matches("null\n")).contains("damaged or incomplete"));
    assert!(
        fault(&FORMAT_1.replace("Backup\":1", "Backup\":3")).contains("needs a later podsyncer")
    );
}
