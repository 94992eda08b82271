//! A back end's buffers, by id.

use std::ops::{Index, IndexMut};

use crate::kernels::BufferId;

pub(super) struct Slots<T> {
    items: Vec<Option<T>>,
    vacant: Vec<BufferId>,
}

impl<T> Slots<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), vacant: Vec::new() }
    }

    pub fn insert(&mut self, item: T) -> BufferId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.items.push(None);
            BufferId(self.items.len() as u32 - 1)
        });
        self.items[id.0 as usize] = Some(item);
        id
    }

    pub fn remove(&mut self, id: BufferId) -> T {
        self.vacant.push(id);
        self.items[id.0 as usize].take().expect("a buffer is freed once")
    }
}

impl<T> Index<BufferId> for Slots<T> {
    type Output = T;

    fn index(&self, id: BufferId) -> &T {
        self.items[id.0 as usize].as_ref().expect("a buffer outlives its uses")
    }
}

impl<T> IndexMut<BufferId> for Slots<T> {
    fn index_mut(&mut self, id: BufferId) -> &mut T {
        self.items[id.0 as usize].as_mut().expect("a buffer outlives its uses")
    }
}
