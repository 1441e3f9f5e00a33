//! A key-value store whose server only lends its memory. Clients do all the work, with Read, Write
//! and atomics. They take no lock, so one that dies holds nobody up; but they trust each other.
//!
//! ```sh
//! cargo run --example key-value serve 127.0.0.1
//! cargo run --example key-value put 127.0.0.1 colour blue
//! cargo run --example key-value get 127.0.0.1 colour
//! ```
//!
//! The memory is a count of the heap's used bytes, then a hash table, then the heap. A bucket
//! holds the offset of its newest record, or 0. A record is three words (the offset of the next
//! older record, and two lengths), its key and its value. Records are never changed or freed.

use std::time::Duration;

use placewire::{
    Access, Buffer, Completion, CompletionQueue, Endpoint, QueuePair, Span, State, Work, resolve,
    resolve_all, try_addresses,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PORT: u16 = 7472;
const SIZE: usize = 64 << 20;
const WORD: u64 = 8;
const BUCKETS: u64 = 4096;
const HEAP: u64 = WORD + BUCKETS * WORD;
const HEADER: u64 = 3 * WORD;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(address)?,
        ["put", address, key, value] => Store::connect(address)?.put(key, value)?,
        ["get", address, key] => println!("{}", Store::connect(address)?.get(key)?),
        _ => return Err("usage: key-value serve ADDR, put ADDR KEY VALUE, or get ADDR KEY".into()),
    }
    Ok(())
}

fn serve(address: &str) -> Result<()> {
    let endpoint = Endpoint::new()?;
    let (domain, completions) = (endpoint.protection_domain(), endpoint.completion_queue(1)?);
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let memory = domain.register(Buffer::zeroed(SIZE), access)?;
    let listener = endpoint.listen(resolve(address, PORT)?)?;
    eprintln!("listening on {} over {}", listener.address(), listener.transport());

    let mut clients: Vec<QueuePair> = Vec::new();
    while let Some(request) = listener.wait(Duration::MAX) {
        clients.retain(|client| client.state() != State::Closed);
        let client = domain.queue_pair(&completions)?;
        match request.accept(&client, memory.span().to_bytes()) {
            Ok(()) => clients.push(client),
            Err(error) => eprintln!("{error}"),
        }
    }
    Ok(())
}

struct Store {
    pair: QueuePair,
    completions: CompletionQueue,
    memory: Span,
}

impl Store {
    fn connect(address: &str) -> Result<Self> {
        let endpoint = Endpoint::new()?;
        let completions = endpoint.completion_queue(1)?;
        let (pair, info) = try_addresses(&resolve_all(address, PORT)?, |address| {
            let pair = endpoint.protection_domain().queue_pair(&completions)?;
            pair.connect(address, ()).map(|info| (pair, info))
        })?;
        let memory = Span::from_bytes(&info.private_data)?;
        Ok(Self { pair, completions, memory })
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        let len = HEADER + (key.len() + value.len()) as u64;
        let offset = HEAP + self.atomic(Work::fetch_add((), self.span(0, WORD)?, len))?;
        let place = self.memory.get(offset, len).ok_or("the store is full")?;
        // Guess the bucket's newest record. A wrong guess swaps nothing, and tells the right one.
        let mut next = 0;
        loop {
            let header = [next, key.len() as u64, value.len() as u64].map(u64::to_be_bytes);
            let record = [header.as_flattened(), key.as_bytes(), value.as_bytes()].concat();
            // The Write is placed before the swap runs, so nobody finds half a record.
            self.run(Work::write(Buffer::from(record), place))?;
            match self.atomic(Work::compare_swap((), self.bucket(key)?, next, offset))? {
                found if found == next => return Ok(()),
                found => next = found,
            }
        }
    }

    fn get(&self, key: &str) -> Result<String> {
        // Unlike a Read, adding nothing cannot see half of a swap.
        let mut offset = self.atomic(Work::fetch_add((), self.bucket(key)?, 0))?;
        while offset != 0 {
            let header = self.read(offset, HEADER)?;
            let words = header.as_chunks().0;
            let [next, key_len, value_len] = [0, 1, 2].map(|at| u64::from_be_bytes(words[at]));
            if *self.read(offset + HEADER, key_len)? == *key.as_bytes() {
                let value = self.read(offset + HEADER + key_len, value_len)?;
                return Ok(str::from_utf8(&value)?.to_owned());
            }
            offset = next;
        }
        Err("no such key".into())
    }

    /// All clients have to agree on the hash, which the standard library's does not promise.
    fn bucket(&self, key: &str) -> Result<Span> {
        let hash = key.bytes().fold(0, |hash, byte| (hash * 31 + u64::from(byte)) % BUCKETS);
        self.span(WORD + hash * WORD, WORD)
    }

    fn span(&self, offset: u64, len: u64) -> Result<Span> {
        Ok(self.memory.get(offset, len).ok_or("the store is damaged")?)
    }

    fn read(&self, offset: u64, len: u64) -> Result<Buffer> {
        let remote = self.span(offset, len)?;
        let completion = self.run(Work::read(Buffer::zeroed(len as usize), remote))?;
        Ok(completion.into_buffers().next().ok_or("no buffer")?)
    }

    /// Returns what the word held before.
    fn atomic(&self, work: Work) -> Result<u64> {
        Ok(self.run(work)?.value().ok_or("no value")?)
    }

    fn run(&self, work: Work) -> Result<Completion> {
        self.pair.post(work)?;
        let completion = self.completions.wait(Duration::MAX).ok_or("no completion")?;
        completion.result()?;
        Ok(completion)
    }
}
