//! Disjoint sets of indices.

/// Each index starts in a class of its own.
pub(crate) struct Classes(Vec<usize>);

impl Classes {
    pub fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    /// The member that stands for the class of `index`.
    pub fn find(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
