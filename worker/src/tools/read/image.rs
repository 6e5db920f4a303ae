//! Which files Pi takes for images. It goes by their first bytes, never by their names.

use pi_sbx_protocol::ImageType;

pub const SNIFF_BYTES: usize = 4100;

pub fn sniff(start: &[u8]) -> Option<ImageType> {
    let start = &start[..start.len().min(SNIFF_BYTES)];
    match start {
        // JPEG-LS, which no model takes.
        [0xff, 0xd8, 0xff, 0xf7, ..] => None,
        [0xff, 0xd8, 0xff, ..] => Some(ImageType::Jpeg),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(ImageType::Gif),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(ImageType::Webp),
        [b'B', b'M', ..] if is_bitmap(start) == Some(true) => Some(ImageType::Bmp),
        _ if start.starts_with(b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR") && !is_animated(&start[8..]) => {
            Some(ImageType::Png)
        }
        _ => None,
    }
}

/// An animated PNG announces itself in a chunk before the pixels.
fn is_animated(mut chunks: &[u8]) -> bool {
    while let Some((&[a, b, c, d, ref name @ ..], rest)) = chunks.split_first_chunk::<8>() {
        let data_and_checksum = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_add(4);
        match name {
            b"acTL" => return true,
            b"IDAT" => break,
            _ => chunks = rest.get(data_and_checksum..).unwrap_or_default(),
        }
    }
    false
}

/// Plenty of text starts with "BM", so the headers must make sense too.
fn is_bitmap(start: &[u8]) -> Option<bool> {
    let field = |at: usize, bytes: usize| {
        Some(start.get(at..at + bytes)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let (file_bytes, pixels_at, header_bytes) = (field(2, 4)?, field(10, 4)?, field(14, 4)?);
    let planes_at = match header_bytes {
        12 => 22,
        40..=124 => 26,
        _ => return None,
    };
    let pixels_fit = pixels_at >= 14 + header_bytes && (file_bytes == 0 || pixels_at < file_bytes);
    Some(
        pixels_fit
            && field(planes_at, 2)? == 1
            && matches!(field(planes_at + 2, 2)?, 1 | 4 | 8 | 16 | 24 | 32),
    )
}
