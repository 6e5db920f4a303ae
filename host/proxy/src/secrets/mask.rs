//! Hides values in what a server sends. A mask is as long as what it hides, so no length has to change.

use std::mem::take;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;

const MASK: u8 = b'*';

/// Each form in which a server may repeat a value.
#[derive(Default)]
pub struct Masks(Vec<Finder<'static>>);

impl Masks {
    pub fn add(&mut self, value: &str) {
        let percent = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let json = value.replace('\\', "\\\\").replace('"', "\\\"");
        let mut forms =
            vec![value.into(), value.bytes().map(percent).collect(), json.replace('/', "\\/"), json];
        // In Base64 a value has three forms, by its offset. Each is the characters that depend on it alone.
        for offset in 0..3_usize {
            let padded = [&[0; 2][..offset], value.as_bytes()].concat();
            let own = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
            forms.extend(
                [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
                    .map(|code| code.encode(&padded)[own.clone()].into()),
            );
        }
        for form in forms {
            if self.0.iter().all(|known| known.needle() != form.as_bytes()) {
                self.0.push(Finder::new(&form).into_owned());
            }
        }
    }

    pub fn apply(self: Rc<Self>, mut response: Response<Incoming>) -> Response<MaskedBody> {
        self.mask_headers(response.headers_mut());
        if let Some(reason) = response.extensions_mut().get_mut::<ReasonPhrase>() {
            *reason = self.mask(reason.as_bytes()).try_into().expect("a mask is valid in a reason");
        }
        response.map(|body| MaskedBody { body: Some(body), masker: Masker::new(self), trailers: None })
    }

    fn mask_headers(&self, headers: &mut HeaderMap) {
        // A name cannot be changed in place, and has lost its case.
        let has_value = |name: &str| {
            self.0
                .iter()
                .any(|form| name.contains(&String::from_utf8_lossy(form.needle()).to_ascii_lowercase()))
        };
        for name in headers.keys().filter(|name| has_value(name.as_str())).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            *value =
                HeaderValue::from_bytes(&self.mask(value.as_bytes())).expect("a mask is valid in a header");
        }
    }

    fn mask(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = bytes.to_vec();
        self.find(bytes).for_each(|found| masked[found].fill(MASK));
        masked
    }

    fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(|form| form.find_iter(bytes).map(|start| start..start + form.needle().len()))
    }

    /// Where the end of `bytes` starts to look like the start of a value.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let start_of = |form: &[u8]| {
            (bytes.len().saturating_sub(form.len() - 1)..bytes.len())
                .find(|start| form.starts_with(&bytes[*start..]))
        };
        self.0.iter().filter_map(|form| start_of(form.needle())).min().unwrap_or(bytes.len())
    }
}

/// Masks a stream. It holds back only what may be the start of a value, so events still arrive as they are sent.
pub struct Masker {
    masks: Rc<Masks>,
    held: Vec<u8>,
    /// How many of the held bytes end a value whose start has gone.
    covered: usize,
}

impl Masker {
    pub fn new(masks: Rc<Masks>) -> Self {
        Self { masks, held: Vec::new(), covered: 0 }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Returns what can be passed on.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.release(self.masks.open_end(&self.held))
    }

    pub fn flush(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    fn release(&mut self, end: usize) -> Vec<u8> {
        let mut ranges: Vec<_> = self.masks.find(&self.held).filter(|found| found.start < end).collect();
        ranges.push(0..take(&mut self.covered));
        let mut released = take(&mut self.held);
        self.held = released.split_off(end);
        for range in ranges {
            released[range.start..range.end.min(end)].fill(MASK);
            self.covered = self.covered.max(range.end.saturating_sub(end));
        }
        released
    }
}

pub struct MaskedBody {
    /// `None` once it has ended.
    body: Option<Incoming>,
    masker: Masker,
    trailers: Option<HeaderMap>,
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, masker, trailers } = self.get_mut();
        while let Some(open) = body {
            let released = match ready!(Pin::new(open).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => masker.push(&data),
                end => {
                    (*body, *trailers) = (None, end.and_then(|frame| frame.err()?.into_trailers().ok()));
                    masker.flush()
                }
            };
            if !released.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(released.into()))));
            }
        }
        trailers.iter_mut().for_each(|trailers| masker.masks.mask_headers(trailers));
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
            && !self.masker.is_holding()
            && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    const VALUE: &str = "tok/en+\"tok";

    fn masker() -> Masker {
        let mut masks = Masks::default();
        masks.add(VALUE);
        Masker::new(Rc::new(masks))
    }

    #[test]
    fn each_form_is_masked_wherever_the_stream_is_cut() {
        let text = format!(r#"to {VALUE}, tok%2Fen%2B%22tok, tok\/en+\"tok, tok/en+\"tok, tok/e"#);
        for size in 1..=text.len() {
            let mut masker = masker();
            let mut masked: Vec<_> =
                text.as_bytes().chunks(size).flat_map(|chunk| masker.push(chunk)).collect();
            masked.extend(masker.flush());
            let expected = "to ***********, *****************, *************, ************, tok/e";
            assert_eq!(String::from_utf8_lossy(&masked), expected, "in chunks of {size}");
        }
    }

    #[test]
    fn basic_authentication_is_masked_after_a_name_of_any_length() {
        for name in ["a:", "ab:", "abc:"] {
            let (encoded, mut masker) = (BASE64_STANDARD.encode(format!("{name}{VALUE}")), masker());
            let masked = [masker.push(encoded.as_bytes()), masker.flush()].concat();
            assert_eq!(masked.len(), encoded.len());
            assert!(masked.iter().filter(|byte| **byte == MASK).count() >= VALUE.len() * 8 / 6 - 1, "{name}");
        }
    }

    #[test]
    fn what_cannot_start_a_value_is_not_held_back() {
        assert_eq!(masker().push(b"data: tok\n\n"), b"data: tok\n\n");
    }
}
