//! The program under qemu. It has no dependencies, so `rustc` alone builds it, in a second.
//!
//! Usage: `guest MEMORY ADDRESS`. It maps the file at the address, obeys the lines of its input, and prints a byte after
//! each call.

#[path = "../call.rs"]
mod call;

use std::io::Write;
use std::os::fd::AsRawFd;

const READ_AND_WRITE: i32 = 3;
const SHARED: i32 = 1;

unsafe extern "C" {
    fn mmap(address: usize, len: usize, access: i32, flags: i32, file: i32, offset: i64) -> usize;
    fn mprotect(address: usize, len: usize, access: i32) -> i32;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let file = std::fs::File::options().read(true).write(true).open(&arguments[1])?;
    let (address, len) = (arguments[2].parse()?, file.metadata()?.len() as usize);
    // SAFETY: the address is a hint, so no mapping is replaced.
    assert_eq!(unsafe { mmap(address, len, READ_AND_WRITE, SHARED, file.as_raw_fd(), 0) }, address);
    for line in std::io::stdin().lines() {
        let line = line?;
        let (command, numbers) = line.split_once(' ').ok_or("no command")?;
        let numbers: Vec<usize> = numbers.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        match (command, &numbers[..]) {
            // SAFETY: the pages lie in the file's mapping, which nothing here refers to.
            ("protect", &[start, len, access]) => assert_eq!(unsafe { mprotect(start, len, access as i32) }, 0),
            ("call", &[function, items, scratch, scratch_bytes, poison, ref words @ ..]) => {
                for item in 0..items {
                    // SAFETY: that is the code's signature. If it strays from its buffers, it meets a guard.
                    unsafe {
                        (scratch as *mut u8).write_bytes(poison as u8, scratch_bytes);
                        call::call(function, words, item, scratch)?;
                    }
                }
                print!(".");
                std::io::stdout().flush()?;
            }
            _ => return Err(line.into()),
        }
    }
    Ok(())
}
