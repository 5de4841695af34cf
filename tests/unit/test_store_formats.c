/* Chunks, regions and records, without a store. */
#include "store/node.h"
#include "store_site.h"

static const Key key = { { 1, 2, 3 } };
static uint8_t plain[CHUNK_MAX_BYTES], sealed[CHUNK_SEALED_MAX_BYTES], opened[CHUNK_MAX_BYTES];

static ChunkIdText name_of(const Key *chunk)
{
    ChunkId id = chunk_id(chunk);
    return chunk_id_format(&id);
}

static void test_chunks_come_back(void)
{
    static const size_t sizes[] = { 0, 1, 100, PAGE_BYTES, CHUNK_MAX_BYTES - 1, CHUNK_MAX_BYTES };
    for (int compressible = 0; compressible <= 1; compressible++) {
        fill_noise(plain, sizeof plain, 1);
        if (compressible)
            memset(plain, 'x', sizeof plain);
        for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
            size_t size, sealed_size = chunk_seal(&key, plain, sizes[i], sealed);
            g_assert_cmpuint(sealed_size, <=, compressible ? 100 : sizes[i] + CHUNK_OVERHEAD_BYTES);
            must(chunk_open(&key, sealed, sealed_size, opened, &size, &error));
            g_assert_cmpmem(opened, size, plain, sizes[i]);
        }
    }
}

static void test_each_seal_differs(void)
{
    size_t size = chunk_seal(&key, "same", 4, sealed);
    chunk_seal(&key, "same", 4, opened);
    g_assert_true(memcmp(sealed, opened, size) != 0);
}

static void test_any_change_is_refused(void)
{
    for (size_t repeated = 0; repeated <= 400; repeated += 400) {
        memset(plain, 'x', sizeof plain);
        fill_noise(plain, 200, 2);
        size_t size, sealed_size = chunk_seal(&key, plain, 200 + repeated, sealed);
        for (size_t bit = 0; bit < 8 * sealed_size; bit++) {
            sealed[bit / 8] ^= 1 << bit % 8;
            int code = sealed[0] > CHUNK_FORMAT_VERSION ? BERTH_ERROR_UNSUPPORTED : BERTH_ERROR_CORRUPT;
            must_fail(chunk_open(&key, sealed, sealed_size, opened, &size, &error), code, name_of(&key).text);
            sealed[bit / 8] ^= 1 << bit % 8;
        }
        for (size_t length = 0; length < sealed_size + 8; length++)
            g_assert_true(chunk_open(&key, sealed, length, opened, &size, NULL) == (length == sealed_size));
        must_fail(chunk_open(&(Key){ { 9 } }, sealed, sealed_size, opened, &size, &error),
                  BERTH_ERROR_CORRUPT, "is damaged");
    }
}

static void test_newer_chunk(void)
{
    size_t size, sealed_size = chunk_seal(&key, "data", 4, sealed);
    sealed[0] = 7;
    must_fail(chunk_open(&key, sealed, sealed_size, opened, &size, &error), BERTH_ERROR_UNSUPPORTED,
              "version 7");
}

static void test_overlay(void)
{
    Region above = {
        .pages = { { PAGE_STORED, 1, 5 }, { PAGE_ZERO } },
        .chunk_count = 2,
        .chunks = { { { 'u' } }, { { 'a' } } },
    };
    const Region below = {
        .pages = { { PAGE_STORED, 0, 0 },
                   { PAGE_STORED, 0, 1 },
                   { PAGE_STORED, 2, 3 },
                   { PAGE_STORED, 1, 4 },
                   { PAGE_ZERO } },
        .chunk_count = 3,
        .chunks = { { { 'h' } }, { { 'a' } }, { { 'b' } } },
    };
    const Region expected = {
        .pages = { { PAGE_STORED, 0, 5 },
                   { PAGE_ZERO },
                   { PAGE_STORED, 1, 3 },
                   { PAGE_STORED, 0, 4 },
                   { PAGE_ZERO } },
        .chunk_count = 2,
        .chunks = { { { 'a' } }, { { 'b' } } },
    };
    region_overlay(&above, &below);
    g_assert_cmpmem(&above, sizeof above, &expected, sizeof expected);
}

/* Encodes `record`, sets one byte, and expects decoding to fail. */
static void assert_refused(const RecordType *type, const void *record, size_t at, uint8_t value, int code,
                           const char *words)
{
    g_autoptr(GBytes) bytes = record_encode(type, record, NULL);
    size_t size = g_bytes_get_size(bytes);
    memcpy(plain, g_bytes_get_data(bytes, NULL), size);
    plain[at] = value;
    g_autofree void *out = g_malloc0(sizeof(Region) + sizeof(Node));
    must_fail(record_decode(type, plain, MAX(size, at + 1), out, &error), code, words);
}

static void test_bad_records(void)
{
    const Region region = { .pages = { { PAGE_STORED, 0, 15 } }, .chunk_count = 1 };
    const size_t first_page = 4 + sizeof(Key);
    assert_refused(&region_record, &region, 0, 'N', BERTH_ERROR_CORRUPT, "not a region");
    assert_refused(&region_record, &region, 1, 0, BERTH_ERROR_CORRUPT, "not a region");
    assert_refused(&region_record, &region, 1, 2, BERTH_ERROR_UNSUPPORTED, "version 2");
    assert_refused(&region_record, &region, 2, 1, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&region_record, &region, first_page, 3, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&region_record, &region, first_page + 1, 1, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&region_record, &region, first_page + 2, 16, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&region_record, &region, first_page + 2 + REGION_PAGES, 0, BERTH_ERROR_CORRUPT,
                   "malformed");

    const Node node = { 1, { { PAGE_STORED, .stored_pages = REGION_PAGES } } };
    assert_refused(&node_record, &node, 1, 2, BERTH_ERROR_UNSUPPORTED, "version 2");
    assert_refused(&node_record, &node, 2, 0, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&node_record, &node, 2, ROOT_LEVEL + 1, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&node_record, &node, 3, 3, BERTH_ERROR_CORRUPT, "malformed");
    assert_refused(&node_record, &node, 4 + sizeof(Key) + 7, 1, BERTH_ERROR_CORRUPT, "malformed");

    assert_refused(&manifest_record, &(Manifest){ 0 }, 1, 9, BERTH_ERROR_UNSUPPORTED, "version 9");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/chunks_come_back", test_chunks_come_back);
    g_test_add_func("/each_seal_differs", test_each_seal_differs);
    g_test_add_func("/any_change_is_refused", test_any_change_is_refused);
    g_test_add_func("/newer_chunk", test_newer_chunk);
    g_test_add_func("/overlay", test_overlay);
    g_test_add_func("/bad_records", test_bad_records);
    return g_test_run();
}
