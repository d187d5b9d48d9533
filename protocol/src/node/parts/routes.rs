//! Things in the subtree, and the links that they are beyond.

use crate::LinkId;
use rustc_hash::FxHashMap;
use std::hash::Hash;

const SPARE_MIN: usize = 8;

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
    /// All that is beyond each link, among what has been since the list was last weeded. Lists, since they are
    /// written for every task and read only when a link is lost.
    beyond: FxHashMap<LinkId, Vec<K>>,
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
        keys.retain(|&key| self.paths(key).any(|path| path == link));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    pub fn add_path(&mut self, key: K, link: LinkId, new: impl FnOnce() -> V) -> &mut V {
        if !self.paths(key).any(|path| path == link) {
            // Weeded when full, and left at most half full, so that each entry pays for a look or two.
            if self.beyond.get(&link).is_some_and(|list| list.len() == list.capacity()) {
                let mut weeded = self.beyond(link);
                weeded.shrink_to_fit();
                weeded.reserve_exact(weeded.len() + SPARE_MIN);
                self.beyond.insert(link, weeded);
            }
            self.beyond.entry(link).or_default().push(key);
        }
        let (value, paths) =
            self.entries.entry(key).or_insert_with(|| (new(), Paths { newest: link, older: Vec::new() }));
        if paths.newest != link {
            paths.older.retain(|&older| older != link);
            paths.older.push(std::mem::replace(&mut paths.newest, link));
        }

        value
    }

    /// Returns the entry if that was its last path.
    pub fn drop_path(&mut self, key: K, link: LinkId) -> Option<V> {
        let (_, paths) = self.entries.get_mut(&key)?;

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
        self.entries.remove(&key).map(|(value, _)| value)
    }

    /// Whether each entry is listed for its links, and names only live ones.
    pub fn is_sound(&self, is_live: impl Fn(LinkId) -> bool) -> bool {
        let paths = || self.entries.values().flat_map(|(_, paths)| paths.iter());
        paths().all(is_live)
            && paths().count() == self.beyond.keys().map(|&link| self.beyond(link).len()).sum()
    }
}
