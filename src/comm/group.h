/* Groups of ranks, and the tree over which a group agrees on things. */
#ifndef SW_COMM_GROUP_H
#define SW_COMM_GROUP_H

#include <stdbool.h>

/* Member i is rank first + i * stride. */
typedef struct sw_group {
    int first, stride, count;
} sw_group;

/* The run of `count` consecutive ranks that holds `rank`. */
static inline sw_group sw_group_around(int rank, int count)
{
    return (sw_group){rank / count * count, 1, count};
}

/* The ranks that have the same place as `rank` in each such run. */
static inline sw_group sw_group_across(int rank, int run, int rank_count)
{
    return (sw_group){rank % run, run, rank_count / run};
}

static inline int sw_group_rank(sw_group group, int member)
{
    return group.first + member * group.stride;
}

static inline int sw_group_member(sw_group group, int rank)
{
    return (rank - group.first) / group.stride;
}

static inline bool sw_group_has(sw_group group, int rank)
{
    return rank >= group.first && (rank - group.first) % group.stride == 0 &&
           sw_group_member(group, rank) < group.count;
}

#define SW_MOST_CHILDREN 7
#define SW_NO_RANK (-1)

/* A rank's neighbours. The root is the first member, and a subtree is a run of members that starts
 * with its root. A small group is a star, for speed, and a larger one a binary tree. */
typedef struct sw_tree {
    int parent; /* or SW_NO_RANK */
    int children[SW_MOST_CHILDREN];
    int child_count;
} sw_tree;

sw_tree sw_tree_of(sw_group group, int rank);
/* The index of a child, or -1. */
int sw_tree_child(const sw_tree *tree, int rank);

#endif
