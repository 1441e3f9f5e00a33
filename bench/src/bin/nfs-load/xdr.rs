//! As much of XDR (RFC 4506) as the calls need. It shares no codec with the gateway.

use std::error::Error;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub fn opaque(bytes: &[u8]) -> Vec<u8> {
    let mut encoded = [&words(&[bytes.len() as u32]), bytes].concat();
    encoded.resize(encoded.len().next_multiple_of(4), 0);
    encoded
}

/// What is left of a reply.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(self.0.split_off(..len).ok_or("a reply is cut short")?)
    }

    pub fn word(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    pub fn opaque(&mut self) -> Result<&'a [u8]> {
        let len = self.word()? as usize;
        Ok(&self.take(len.next_multiple_of(4))?[..len])
    }

    pub fn optional(&mut self, len: usize) -> Result<Option<&'a [u8]>> {
        (self.word()? != 0).then(|| self.take(len)).transpose()
    }

    pub fn expect(&mut self, wanted: u32, what: &str) -> Result<()> {
        match self.word()? {
            found if found == wanted => Ok(()),
            found => Err(format!("a reply's {what} is {found}, not {wanted}").into()),
        }
    }
}
