//! Adds a note to the board, and prints them all: `cargo run --example board-client localhost:7175 hello`

use placewire::{Connection, Span};

/// The board starts with a count of the bytes that notes have taken.
const COUNTER: u64 = 8;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().ok_or("usage: board-client HOST:PORT NOTE")?;
    let note = arguments.collect::<Vec<_>>().join(" ") + "\n";
    let len = note.len() as u64;

    let server = Connection::connect(address).await?;
    let board = Span::from_bytes(&server.receive().await?.ok_or("no board")?)?;

    // An atomic reserves room, so that no two clients get the same.
    let taken = server.fetch_add(board, len).await?;
    let place = board.get(taken.saturating_add(COUNTER), len).ok_or("the board is full")?;
    // A Write puts the note there.
    server.write(note, place).await?;
    // A Read fetches all notes up to this one.
    let notes = server.read(board.slice(COUNTER, taken + len)).await?;

    // Room that another client has reserved holds zeros until its Write arrives.
    for note in String::from_utf8_lossy(&notes).replace('\0', "").lines() {
        println!("{note:?}");
    }
    Ok(server.close().await?)
}
