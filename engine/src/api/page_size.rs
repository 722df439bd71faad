//! How many objects a list asks for at a time. A server counts objects, but memory and the deadline
//! go by bytes.

const MOST_BYTES: usize = 4 << 20;

pub(crate) struct PageSize {
    pub objects: u32,
    usual: u32,
}

impl PageSize {
    /// Small pages keep a relist from doubling the memory in use.
    pub const USUAL: u32 = 250;

    pub fn new(usual: u32) -> Self {
        Self {
            objects: usual,
            usual,
        }
    }

    /// The longest reply to read. A single object is always taken, or the list could never end.
    pub fn most_bytes(&self) -> usize {
        if self.objects == 1 {
            usize::MAX
        } else {
            MOST_BYTES
        }
    }

    /// A page was too large, or missed its deadline.
    pub fn shrink(&mut self) {
        self.objects = (self.objects / 4).max(1);
    }

    /// A page of so many bytes arrived.
    pub fn arrived(&mut self, bytes: usize) {
        if bytes < MOST_BYTES / 4 {
            self.objects = (self.objects * 2).min(self.usual);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls that it takes to list objects of these sizes.
    fn calls(mut rest: &[usize]) -> usize {
        let mut size = PageSize::new(PageSize::USUAL);
        let mut calls = 0;
        while !rest.is_empty() {
            let (page, later) = rest.split_at(rest.len().min(size.objects as usize));
            calls += 1;
            if page.iter().sum::<usize>() > size.most_bytes() {
                size.shrink();
            } else {
                size.arrived(page.iter().sum());
                rest = later;
            }
        }
        calls
    }

    #[test]
    fn pages_shrink_for_large_objects_and_grow_back() {
        assert_eq!(calls(&vec![5000; 2000]), 8);
        assert!(calls(&[vec![1_200_000; 100], vec![5000; 2000]].concat()) < 150);
    }

    #[test]
    fn object_larger_than_a_page_is_still_listed() {
        assert_eq!(calls(&[MOST_BYTES + 1]), 5);
    }
}
