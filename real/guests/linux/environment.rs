//! The working folder and the variables that every command starts with.

use crate::frames::{LONGEST_ENVIRONMENT, MAX_VARIABLES};
use crate::kernel;

/// The folder and then each variable, every one followed by a zero byte.
pub struct Environment([u8; LONGEST_ENVIRONMENT + 1]);

impl Environment {
    /// Reads the environment. Call this before the change of root, which hides the RAM disk.
    pub fn read() -> Self {
        let mut environment = Self([0; LONGEST_ENVIRONMENT + 1]);
        kernel::open(c"/environment").read(&mut environment.0[..LONGEST_ENVIRONMENT]);
        environment
    }

    /// Runs `text`, which ends in a zero byte, in place of this process.
    pub fn become_shell(&self, text: &[u8], output: kernel::File) -> ! {
        let texts = self.0.split(|byte| *byte == 0).skip(1).take_while(|text| !text.is_empty());
        let mut variables = [0; MAX_VARIABLES + 1];
        for (variable, text) in variables[..MAX_VARIABLES].iter_mut().zip(texts) {
            *variable = text.as_ptr() as usize;
        }
        kernel::become_shell(text, &self.0, &variables, output)
    }
}
