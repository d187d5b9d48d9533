//! Things in the subtree, and the links that they are beyond.

use crate::LinkId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;

/// The links beyond which something was seen. There are several only while a subtree that has moved is not yet
/// missed on its old path.
pub struct Paths {
    newest: LinkId,
    older: Vec<LinkId>,
}

impl Paths {
    /// The newest first.
    pub fn iter(&self) -> impl Iterator<Item = LinkId> {
        std::iter::once(self.newest).chain(self.older.iter().copied())
    }
}

/// An entry lasts for as long as it has a path.
pub struct Routes<K, V> {
    entries: FxHashMap<K, (V, Paths)>,
    beyond: FxHashMap<LinkId, FxHashSet<K>>,
}

impl<K, V> Default for Routes<K, V> {
    fn default() -> Self {
        Routes { entries: FxHashMap::default(), beyond: FxHashMap::default() }
    }
}

impl<K: Copy + Ord + Hash, V> Routes<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.entries.get(&key).map(|(value, _)| value)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.entries.get_mut(&key).map(|(value, _)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.entries.iter().map(|(&key, (value, _))| (key, value))
    }

    /// The newest first.
    pub fn paths(&self, key: K) -> impl Iterator<Item = LinkId> {
        self.entries.get(&key).into_iter().flat_map(|(_, paths)| paths.iter())
    }

    /// In order.
    pub fn beyond(&self, link: LinkId) -> Vec<K> {
        let mut keys: Vec<K> = self.beyond.get(&link).into_iter().flatten().copied().collect();
        keys.sort_unstable();
        keys
    }

    pub fn add_path(&mut self, key: K, link: LinkId, new: impl FnOnce() -> V) -> &mut V {
        let (value, paths) =
            self.entries.entry(key).or_insert_with(|| (new(), Paths { newest: link, older: Vec::new() }));
        if paths.newest != link {
            paths.older.retain(|&older| older != link);
            paths.older.push(std::mem::replace(&mut paths.newest, link));
        }
        self.beyond.entry(link).or_default().insert(key);
        value
    }

    /// Returns the entry if that was its last path.
    pub fn drop_path(&mut self, key: K, link: LinkId) -> Option<V> {
        let (_, paths) = self.entries.get_mut(&key)?;
        self.beyond.get_mut(&link)?.remove(&key);
        paths.older.retain(|&older| older != link);
        if paths.newest == link {
            match paths.older.pop() {
                Some(older) => paths.newest = older,
                None => return self.entries.remove(&key).map(|(value, _)| value),
            }
        }
        None
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let (value, paths) = self.entries.remove(&key)?;
        for link in paths.iter() {
            self.beyond.entry(link).or_default().remove(&key);
        }
        Some(value)
    }

    /// Whether the two ways of looking up agree, and name only live links.
    pub fn is_sound(&self, is_live: impl Fn(LinkId) -> bool) -> bool {
        let pairs =
            || self.entries.iter().flat_map(|(key, (_, paths))| paths.iter().map(move |it| (key, it)));
        pairs().count() == self.beyond.values().map(FxHashSet::len).sum::<usize>()
            && pairs()
                .all(|(key, link)| is_live(link) && self.beyond.get(&link).is_some_and(|it| it.contains(key)))
    }
}
