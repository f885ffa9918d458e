//! The emulated machine's memory: page tables, a stack, code, buffers and the list of calls.
//!
//! The first gigabyte of addresses maps memory as it lies. Buffers are reached through the second, where an unmapped
//! page stands between any two.

use crate::emulated::Placed;
use crate::{PAGE, POISON, Side};

/// Where the image is loaded. It starts with the top page table.
pub const PAGE_TABLES: usize = 2 << 20;
const DIRECTORY_POINTERS: usize = PAGE_TABLES + PAGE;
const PLAIN_DIRECTORY: usize = PAGE_TABLES + 2 * PAGE;
const GUARDED_DIRECTORY: usize = PAGE_TABLES + 3 * PAGE;
/// The words that hold the address of the image's end, and of the calls. They share the first page with its one entry.
pub const END: usize = PAGE_TABLES + 8;
pub const CALLS: usize = PAGE_TABLES + 16;

const GUARDED: usize = 1 << 30;
const STACK_BYTES: usize = 256 << 10;
pub const STACK_TOP: usize = GUARDED + PAGE + STACK_BYTES;

const ENTRIES: usize = PAGE / 8;
const PRESENT: usize = 1;
const WRITABLE: usize = 2;
const LARGE: usize = 0x80;

pub struct Image {
    bytes: Vec<u8>,
    /// The entry of each page from [`GUARDED`] on.
    pages: Vec<usize>,
    calls: Vec<usize>,
}

impl Image {
    pub fn new() -> Image {
        let mut image = Image { bytes: vec![0; 4 * PAGE], pages: vec![0], calls: vec![] };
        image.guarded(&vec![0; STACK_BYTES], Side::Upper, true);
        image
    }

    /// Gives the address.
    pub fn append(&mut self, bytes: &[u8], alignment: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(alignment);
        self.bytes.extend_from_slice(&[0; PAGE][..start - self.bytes.len()]);
        self.bytes.extend_from_slice(bytes);
        PAGE_TABLES + start
    }

    fn append_words(&mut self, words: &[usize], alignment: usize) -> usize {
        self.append(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), alignment)
    }

    pub fn guarded(&mut self, contents: &[u8], side: Side, writable: bool) -> Placed {
        let mut room = vec![POISON; contents.len().next_multiple_of(PAGE)];
        let offset = side.start(contents.len(), room.len());
        room[offset..][..contents.len()].copy_from_slice(contents);
        let (start, address) = (self.append(&room, PAGE), GUARDED + self.pages.len() * PAGE + offset);
        let access = if writable { PRESENT | WRITABLE } else { PRESENT };
        self.pages.extend((start..start + room.len()).step_by(PAGE).map(|page| page | access).chain([0]));
        Placed { address, bytes: contents.len(), room: start - PAGE_TABLES..self.bytes.len() }
    }

    pub fn call(&mut self, function: usize, arguments: &[usize], items: usize, scratch: &Placed) {
        let arguments = self.append_words(arguments, 8);
        self.calls.extend([function, arguments, items, scratch.address, scratch.bytes]);
    }

    fn set(&mut self, address: usize, word: usize) {
        self.bytes[address - PAGE_TABLES..][..8].copy_from_slice(&word.to_le_bytes());
    }

    pub fn finish(mut self) -> Vec<u8> {
        let (mut pages, mut calls) = (std::mem::take(&mut self.pages), std::mem::take(&mut self.calls));
        calls.push(0);
        pages.resize(pages.len().next_multiple_of(ENTRIES), 0);
        let (calls, tables) = (self.append_words(&calls, 8), self.append_words(&pages, PAGE));
        let end = PAGE_TABLES + self.bytes.len();
        assert!(end <= GUARDED && pages.len() <= ENTRIES * ENTRIES, "the jobs need more than a gigabyte");
        self.set(END, end);
        self.set(CALLS, calls);
        let open = PRESENT | WRITABLE;
        self.set(PAGE_TABLES, DIRECTORY_POINTERS | open);
        self.set(DIRECTORY_POINTERS, PLAIN_DIRECTORY | open);
        self.set(DIRECTORY_POINTERS + 8, GUARDED_DIRECTORY | open);
        (0..ENTRIES).for_each(|at| self.set(PLAIN_DIRECTORY + 8 * at, (at * ENTRIES * PAGE) | PRESENT | LARGE));
        (0..pages.len() / ENTRIES).for_each(|at| self.set(GUARDED_DIRECTORY + 8 * at, (tables + at * PAGE) | open));
        self.bytes
    }
}
