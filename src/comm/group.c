#include "comm/group.h"

sw_tree sw_tree_of(sw_group group, int rank)
{
    sw_tree tree = {.parent = SW_NO_RANK};
    int member = sw_group_member(group, rank), root = 0, end = group.count;
    if (group.count <= SW_MOST_CHILDREN + 1) {
        if (member > 0) tree.parent = group.first;
        for (int child = 1; member == 0 && child < end; child++)
            tree.children[tree.child_count++] = sw_group_rank(group, child);
        return tree;
    }
    for (;;) {
        int middle = root + 1 + (end - root) / 2;
        if (root == member) {
            if (root + 1 < end) tree.children[tree.child_count++] = sw_group_rank(group, root + 1);
            if (middle < end) tree.children[tree.child_count++] = sw_group_rank(group, middle);
            return tree;
        }
        tree.parent = sw_group_rank(group, root);
        if (member < middle) end = middle;
        root = member < middle ? root + 1 : middle;
    }
}

int sw_tree_child(const sw_tree *tree, int rank)
{
    for (int child = 0; child < tree->child_count; child++)
        if (tree->children[child] == rank) return child;
    return -1;
}
