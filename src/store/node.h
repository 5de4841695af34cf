/* The parts of a tree. Level 0 is a Region, and each level above it is a Node of 64 branches. */
#pragma once

#include "store/record.h"
#include "store/tree.h"

#define TREE_FORMAT_VERSION 1
#define NODE_BITS 6
#define NODE_BRANCHES (1U << NODE_BITS)
#define ROOT_LEVEL 4U

/* All the pages under a branch are ABSENT, or all are ZERO, or else it is STORED as a chunk. */
typedef struct {
    uint8_t kind;
    Key chunk;
    uint64_t stored_pages;
} Branch;

typedef struct {
    uint8_t level;
    Branch branches[NODE_BRANCHES];
} Node;

/* How much of the image one region or node covers. */
static inline uint64_t level_bytes(unsigned level)
{
    return (uint64_t)REGION_BYTES << (NODE_BITS * level);
}

/* The one that leads towards `offset`. */
static inline Branch *node_branch(Node *node, uint64_t offset)
{
    return &node->branches[offset / level_bytes(node->level - 1U) % NODE_BRANCHES];
}

Branch tree_root_branch(const Tree *tree);

/* These two spell out a branch that is not STORED. */
bool node_load(Reader *reader, const Ctx *ctx, const Branch *branch, unsigned level, Node *node,
               GError **error);
bool region_load(Reader *reader, const Ctx *ctx, const Branch *branch, Region *region, GError **error);

/* These two store nothing if the branch can say it all. */
bool node_save(StoreWriter *writer, const Ctx *ctx, const Node *node, Branch *branch, GError **error);
bool region_save(StoreWriter *writer, const Ctx *ctx, const Region *region, Branch *branch, GError **error);
