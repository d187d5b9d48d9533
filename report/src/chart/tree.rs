//! A tree, with its root at the top.

use super::drawing::{Colour, Drawing, Point, Shape, WIDTH, shortened};

/// Beyond these, labels would overlap.
const LABELLED_LEAVES_MAX: usize = 10;
const LABELLED_LEVELS_MAX: f64 = 12.0;

pub struct TreeNode<'a> {
    pub name: &'a str,
    pub depth: usize,
    pub colour: Colour,
    /// Under its name.
    pub caption: String,
    /// For a reader who points at it.
    pub tip: String,
    pub link: Option<TreeLink>,
}

/// From a node to its parent.
pub struct TreeLink {
    /// From 0 to 1; it sets the thickness.
    pub load: f64,
    pub colour: Colour,
    pub caption: String,
}

/// A node's subtree follows it in `nodes`.
pub fn tree(nodes: &[TreeNode]) -> Drawing {
    let is_leaf = |at: usize| nodes.get(at + 1).is_none_or(|next| next.depth <= nodes[at].depth);
    let leaves: Vec<usize> = (0..nodes.len()).filter(|&at| is_leaf(at)).collect();
    let levels = nodes.iter().map(|node| node.depth).max().unwrap_or(0).max(1) as f64;
    let is_labelled = leaves.len() <= LABELLED_LEAVES_MAX && levels <= LABELLED_LEVELS_MAX;
    let (level_height, radius, margin) = match is_labelled {
        true => ((600.0 / levels).clamp(70.0, 130.0), 8.0, 72.0),
        false => ((480.0 / levels).min(120.0), (500.0 / leaves.len() as f64).clamp(2.5, 7.0), 36.0),
    };
    let parents = parents(nodes);
    let across = across(&parents, &leaves);
    let place = |at: usize| (across[at], 24.0 + nodes[at].depth as f64 * level_height);
    let mut drawing = Drawing::new(levels * level_height + margin);
    for (at, node) in nodes.iter().enumerate() {
        if let (Some(parent), Some(link)) = (parents[at], &node.link) {
            drawing.line([place(parent), place(at)], 0.6 + 6.0 * link.load.min(1.0), link.colour);
        }
    }
    for (at, node) in nodes.iter().enumerate() {
        drawing.shapes.push(Shape::Dot { at: place(at), radius, colour: node.colour, tip: node.tip.clone() });
        if is_labelled {
            label(&mut drawing, node, place(at), is_leaf(at));
        }
    }
    drawing
}

fn parents(nodes: &[TreeNode]) -> Vec<Option<usize>> {
    let mut ancestors = Vec::new();
    let parent = |(at, node): (usize, &TreeNode)| {
        ancestors.truncate(node.depth);
        let parent = ancestors.last().copied();
        ancestors.push(at);
        parent
    };
    nodes.iter().enumerate().map(parent).collect()
}

/// Leaves are spread evenly, and a parent is midway between its outermost children.
fn across(parents: &[Option<usize>], leaves: &[usize]) -> Vec<f64> {
    let mut reach = vec![(f64::INFINITY, 0.0); parents.len()];
    for (rank, &leaf) in leaves.iter().enumerate() {
        let x = 10.0 + (WIDTH - 50.0) * (rank as f64 + 0.5) / leaves.len() as f64;
        reach[leaf] = (x, x);
    }
    let middle = |(left, right): (f64, f64)| left.midpoint(right);
    for (at, &parent) in parents.iter().enumerate().rev() {
        if let Some(parent) = parent {
            let x = middle(reach[at]);
            reach[parent] = (reach[parent].0.min(x), reach[parent].1.max(x));
        }
    }
    reach.into_iter().map(middle).collect()
}

fn label(drawing: &mut Drawing, node: &TreeNode, (x, y): Point, is_leaf: bool) {
    let (left, top, anchor) = if is_leaf { (x, y + 24.0, "middle") } else { (x + 14.0, y - 3.0, "start") };
    drawing.text((left, top), anchor, "name halo", shortened(node.name));
    drawing.text((left, top + 15.0), anchor, "halo", node.caption.clone());
    if let Some(link) = &node.link {
        drawing.text((x, y - 22.0), "middle", "halo", link.caption.clone());
    }
}
