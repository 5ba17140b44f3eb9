//! Freeing a tree a few runs at a time.

use super::{Content, Node, RunTree};
use crate::base::sync::into_inner;
use crate::reclaim::Spares;

/// What is left of a tree that nobody reads any more. Dropping it frees the rest at once.
pub(crate) struct DeadTree<V>(Vec<Node<V>>);

impl<V> From<RunTree<V>> for DeadTree<V> {
    fn from(tree: RunTree<V>) -> Self {
        Self(tree.root.into_iter().collect())
    }
}

impl<V> DeadTree<V> {
    /// Lets go of nodes until it has freed `runs` runs, and returns what is then left, if anything. A
    /// node that another tree shares costs one decrement.
    #[must_use]
    pub(crate) fn free(
        mut self,
        mut runs: usize,
        spares: &mut Spares,
        mut drop_value: impl FnMut(V),
    ) -> Option<Self> {
        while runs > 0 {
            match self.0.pop()?.content {
                Content::Branch(branch) => {
                    let children = into_inner(branch).map(|branch| branch.children);
                    self.0.extend(children.unwrap_or_default());
                }
                Content::Leaf(run) => {
                    if let Some(buffer) = run.into_buffer() {
                        buffer.recycle(spares, &mut drop_value);
                        runs -= 1;
                    }
                }
            }
        }
        Some(self).filter(|rest| !rest.0.is_empty())
    }
}
