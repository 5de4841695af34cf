#include "keeper/scratch.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/io.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/vfs.h>

/* Bounds the buffer that a write is encrypted into. */
#define STORE_MAX_BLOCKS 32
/* How many are written between two looks at the host's free space. */
#define LOOK_EVERY_BLOCKS 256

struct Scratch {
    int fd;
    EVP_CIPHER_CTX *encrypt, *decrypt;
    /* The runs of free slots, none next to another. The slot after a run is its key, and its first slot is
     * the value. The last run is all that lies beyond the end of the file. */
    GTree *free_runs;
    GHashTable *spilled; /* by slot, the blocks that the file had no room for */
    size_t spill_max_blocks;
    uint64_t reserve_bytes;
    int64_t blocks_until_look;
};

static int compare_slots(const void *a, const void *b)
{
    return (a > b) - (a < b);
}

static EVP_CIPHER_CTX *cipher_new(const uint8_t *key, bool encrypt)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    if (!cipher || !EVP_CipherInit_ex(cipher, EVP_aes_256_xts(), NULL, key, NULL, encrypt))
        g_error("cannot set up AES-256-XTS");
    return cipher;
}

/* A block's tweak is its slot. */
static void cipher_run(EVP_CIPHER_CTX *cipher, uint32_t slot, uint32_t count, const uint8_t *in, uint8_t *out)
{
    for (uint32_t i = 0; i < count; i++, in += BLOCK_BYTES, out += BLOCK_BYTES) {
        uint32_t tweak[4] = { slot + i };
        int written;
        if (!EVP_CipherInit_ex(cipher, NULL, NULL, NULL, (const uint8_t *)tweak, -1) ||
            !EVP_CipherUpdate(cipher, out, &written, in, BLOCK_BYTES))
            g_error("AES-256-XTS failed");
    }
}

Scratch *scratch_new(int fd)
{
    uint8_t key[64];
    crypto_random(key, sizeof key);
    Scratch *scratch = g_new(Scratch, 1);
    *scratch = (Scratch){ fd, cipher_new(key, true), cipher_new(key, false), g_tree_new(compare_slots),
                          g_hash_table_new_full(NULL, NULL, NULL, g_free) };
    OPENSSL_cleanse(key, sizeof key);
    scratch_release(scratch, 0, SCRATCH_SLOTS_MAX);
    return scratch;
}

void scratch_free(Scratch *scratch)
{
    fd_close(&scratch->fd);
    EVP_CIPHER_CTX_free(scratch->encrypt);
    EVP_CIPHER_CTX_free(scratch->decrypt);
    g_tree_unref(scratch->free_runs);
    g_hash_table_unref(scratch->spilled);
    g_free(scratch);
}

static uint32_t run_start(GTreeNode *run)
{
    return GPOINTER_TO_UINT(g_tree_node_value(run));
}

static uint32_t run_end(GTreeNode *run)
{
    return GPOINTER_TO_UINT(g_tree_node_key(run));
}

/* Adds a run, or changes the start of the one with this end. An empty one is removed. */
static void run_set(Scratch *scratch, uint32_t start, uint32_t end)
{
    if (start == end)
        g_tree_remove(scratch->free_runs, GUINT_TO_POINTER(end));
    else
        g_tree_insert(scratch->free_runs, GUINT_TO_POINTER(end), GUINT_TO_POINTER(start));
}

void scratch_allow_spill(Scratch *scratch, size_t max_bytes)
{
    scratch->spill_max_blocks = max_bytes / BLOCK_BYTES;
}

void scratch_leave_free(Scratch *scratch, uint64_t reserve_bytes)
{
    scratch->reserve_bytes = reserve_bytes;
}

static bool check_reserve(Scratch *scratch, uint32_t count, GError **error)
{
    struct statfs disk;
    if (!scratch->reserve_bytes || (scratch->blocks_until_look -= count) > 0 ||
        fstatfs(scratch->fd, &disk) < 0)
        return true;
    if (disk.f_bavail < MIN(scratch->reserve_bytes / (uint64_t)disk.f_bsize, disk.f_blocks / 20))
        return fail(error, BERTH_ERROR_NO_SPACE, "the host's disk is down to its reserve");
    scratch->blocks_until_look = LOOK_EVERY_BLOCKS;
    return true;
}

static bool spill(Scratch *scratch, uint32_t slot, uint32_t count, const uint8_t *blocks)
{
    if (g_hash_table_size(scratch->spilled) + count > scratch->spill_max_blocks)
        return false;
    for (uint32_t i = 0; i < count; i++)
        g_hash_table_insert(scratch->spilled, GUINT_TO_POINTER(slot + i),
                            g_memdup2(blocks + i * BLOCK_BYTES, BLOCK_BYTES));
    return true;
}

uint32_t scratch_store(Scratch *scratch, const void *blocks, uint64_t count, uint32_t *slot, GError **error)
{
    GTreeNode *run = g_tree_node_first(scratch->free_runs);
    if (!run) {
        fail(error, BERTH_ERROR_NO_SPACE, "the scratch file has reached its largest size");
        return 0;
    }
    *slot = run_start(run);
    uint32_t taken = (uint32_t)MIN(count, MIN(run_end(run) - *slot, STORE_MAX_BLOCKS));

    g_autofree uint8_t *encrypted = g_malloc(taken * BLOCK_BYTES);
    cipher_run(scratch->encrypt, *slot, taken, blocks, encrypted);
    g_autoptr(GError) failure = NULL;
    if (!(check_reserve(scratch, taken, &failure) &&
          io_pwrite_all(scratch->fd, encrypted, taken * BLOCK_BYTES, *slot * BLOCK_BYTES, &failure)) &&
        !(error_is(failure, BERTH_ERROR_NO_SPACE) && spill(scratch, *slot, taken, blocks))) {
        fail_with(error, failure);
        fail_prefix(error, "the scratch file");
        return 0;
    }
    run_set(scratch, *slot + taken, run_end(run));
    return taken;
}

static bool load_from_file(Scratch *scratch, uint32_t slot, uint32_t count, void *blocks, GError **error)
{
    if (!io_pread_exact(scratch->fd, blocks, count * BLOCK_BYTES, slot * BLOCK_BYTES, error))
        return fail_prefix(error, "the scratch file");
    cipher_run(scratch->decrypt, slot, count, blocks, blocks);
    return true;
}

bool scratch_load(Scratch *scratch, uint32_t slot, uint32_t count, void *blocks, GError **error)
{
    if (g_hash_table_size(scratch->spilled) == 0)
        return load_from_file(scratch, slot, count, blocks, error);
    for (uint32_t i = 0; i < count; i++) {
        uint8_t *out = (uint8_t *)blocks + i * BLOCK_BYTES;
        const void *spilled = g_hash_table_lookup(scratch->spilled, GUINT_TO_POINTER(slot + i));
        if (spilled)
            memcpy(out, spilled, BLOCK_BYTES);
        else if (!load_from_file(scratch, slot + i, 1, out, error))
            return false;
    }
    return true;
}

void scratch_release(Scratch *scratch, uint32_t slot, uint32_t count)
{
    for (uint32_t i = 0; i < count && g_hash_table_size(scratch->spilled) > 0; i++)
        g_hash_table_remove(scratch->spilled, GUINT_TO_POINTER(slot + i));

    uint32_t start = slot, end = slot + count;
    GTreeNode *before = g_tree_lookup_node(scratch->free_runs, GUINT_TO_POINTER(slot));
    if (before) {
        start = run_start(before);
        run_set(scratch, slot, slot);
    }
    GTreeNode *after = g_tree_upper_bound(scratch->free_runs, GUINT_TO_POINTER(end));
    run_set(scratch, start, after && run_start(after) == end ? run_end(after) : end);
}

void scratch_discard(Scratch *scratch, uint32_t slot, uint32_t count)
{
    (void)fallocate(scratch->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(slot * BLOCK_BYTES),
                    (off_t)(count * BLOCK_BYTES));
    scratch_release(scratch, slot, count);
}
