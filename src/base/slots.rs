//! Things by id: a back end's buffers, and the objects that JavaScript holds.

use std::ops::{Index, IndexMut};

pub(crate) struct Slots<Id, T> {
    items: Vec<Option<T>>,
    vacant: Vec<Id>,
}

impl<Id: Copy + From<u32> + Into<u32>, T> Slots<Id, T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), vacant: Vec::new() }
    }

    pub fn insert(&mut self, item: T) -> Id {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.items.push(None);
            Id::from(self.items.len() as u32 - 1)
        });
        self.items[id.into() as usize] = Some(item);
        id
    }

    pub fn get(&self, id: Id) -> Option<&T> {
        self.items.get(id.into() as usize)?.as_ref()
    }

    pub fn remove(&mut self, id: Id) -> T {
        self.vacant.push(id);
        self.items[id.into() as usize].take().expect("an item is removed once")
    }
}

impl<Id: Copy + From<u32> + Into<u32>, T> Index<Id> for Slots<Id, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        self.get(id).expect("an item outlives its uses")
    }
}

impl<Id: Copy + From<u32> + Into<u32>, T> IndexMut<Id> for Slots<Id, T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.items[id.into() as usize].as_mut().expect("an item outlives its uses")
    }
}
