//! The outer layer of the format, written from `docs/snapshots.md` and not from the library.

/// The payloads of a snapshot's frames, as far as they go. Checksums are ignored.
pub fn frames(snapshot: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut frames) = (snapshot.get(16..).unwrap_or_default(), Vec::new());
    while let Some((head, body)) = rest.split_first_chunk::<8>() {
        let len = u32::from_le_bytes(*head.first_chunk().unwrap()) as usize;
        frames.push(body[..len.min(body.len())].to_vec());
        rest = body.get(len + 4..).unwrap_or_default();
    }
    frames
}

/// Each part, followed by the checksum of all the parts so far.
pub fn checked(parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let (mut crc, mut bytes) = (crc32fast::Hasher::new(), Vec::new());
    for part in parts {
        crc.update(&part);
        bytes.extend(part);
        bytes.extend(crc.clone().finalize().to_le_bytes());
    }
    bytes
}

pub fn preamble(version: u32) -> Vec<u8> {
    [&b"\x89transom"[..], &version.to_le_bytes()].concat()
}

/// A snapshot with these frames, and the right checksums.
pub fn seal(frames: Vec<Vec<u8>>) -> Vec<u8> {
    seal_as(3, frames)
}

pub fn seal_as(version: u32, frames: Vec<Vec<u8>>) -> Vec<u8> {
    let parts = frames
        .into_iter()
        .flat_map(|frame| [(frame.len() as u32).to_le_bytes().to_vec(), frame]);
    checked([preamble(version)].into_iter().chain(parts))
}
