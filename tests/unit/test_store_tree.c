/* Trees, blobs and manifests. */
#include "store/record.h"
#include "store_site.h"

#define TIB (UINT64_C(1) << 40)

/* The model is flat. It is laid across a boundary between nodes of the highest level, so across all levels.
 */
#define MODEL_REGIONS 132
#define MODEL_PAGES (MODEL_REGIONS * REGION_PAGES)
#define MODEL_START (256 * GIB - 66 * REGION_BYTES)

/* For each page: ABSENT, ZERO, or else the seed of its noise. */
typedef struct {
    Tree tree;
    uint32_t pages[MODEL_PAGES];
} Version;

static void fill_page(uint8_t *page, uint32_t seed)
{
    memset(page, 0, PAGE_BYTES);
    if (seed != PAGE_ZERO)
        fill_noise(page + seed % 2 * (PAGE_BYTES - 64), 64, seed);
}

static uint32_t pick(GRand *random, uint32_t below)
{
    return (uint32_t)g_rand_int_range(random, 0, (int32_t)below);
}

static void write_pages(TreeEditor *editor, Version *version, size_t first, size_t count, GRand *random)
{
    g_autofree uint8_t *pages = g_malloc(count * PAGE_BYTES);
    for (size_t i = 0; i < count; i++) {
        version->pages[first + i] = pick(random, 8) == 0 ? PAGE_ZERO : PAGE_STORED + pick(random, 50);
        fill_page(pages + i * PAGE_BYTES, version->pages[first + i]);
    }
    must(tree_editor_write(editor, CTX, MODEL_START + first * PAGE_BYTES, pages, count * PAGE_BYTES, &error));
}

static void edit_randomly(Site *site, Version *version, GRand *random)
{
    static const uint32_t scales[] = { 2, 20, 40, 600, 600, 600, 20000 };
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autoptr(TreeEditor) editor = tree_editor_new(site->store, writer, &version->tree);
    for (size_t at = 0; (at += pick(random, scales[pick(random, G_N_ELEMENTS(scales))])) < MODEL_PAGES;) {
        size_t count = pick(random, scales[pick(random, G_N_ELEMENTS(scales))]);
        count = MIN(count, MODEL_PAGES - at);
        PageKind kind = pick(random, count > 600 ? 2 : 4);
        if (kind >= PAGE_STORED) {
            write_pages(editor, version, at, count, random);
        } else {
            must(tree_editor_fill(editor, CTX, MODEL_START + at * PAGE_BYTES, count * PAGE_BYTES, kind,
                                  &error));
            for (size_t i = 0; i < count; i++)
                version->pages[at + i] = kind;
        }
        at += count;
    }
    must(tree_editor_finish(editor, CTX, &version->tree, &error) && store_writer_flush(writer, CTX, &error));
}

typedef struct {
    const Version *version;
    size_t next;
} Comparison;

static void skip_absent(Comparison *comparison, size_t end)
{
    g_assert_cmpuint(comparison->next, <=, end);
    while (comparison->next < end)
        g_assert_cmpuint(comparison->version->pages[comparison->next++], ==, PAGE_ABSENT);
}

static bool compare_pages(void *data, uint64_t offset, const uint8_t *pages, size_t size, GError **error)
{
    Comparison *comparison = data;
    g_assert_true(offset >= MODEL_START && offset + size <= MODEL_START + MODEL_PAGES * PAGE_BYTES);
    g_assert_true(size > 0 && size <= REGION_BYTES);
    skip_absent(comparison, (offset - MODEL_START) / PAGE_BYTES);
    for (size_t done = 0; done < size; done += PAGE_BYTES) {
        uint32_t seed = comparison->version->pages[comparison->next++];
        g_assert_cmpuint(MIN(seed, PAGE_STORED), ==, pages ? PAGE_STORED : PAGE_ZERO);
        if (pages) {
            uint8_t expected[PAGE_BYTES];
            fill_page(expected, seed);
            g_assert_cmpmem(pages + done, PAGE_BYTES, expected, PAGE_BYTES);
        }
    }
    return true;
}

static void assert_matches(Site *site, const Version *version)
{
    Comparison comparison = { version };
    must(tree_read(site->store, CTX, &version->tree, compare_pages, &comparison, &error));
    skip_absent(&comparison, MODEL_PAGES);

    /* The last region is left out, to see that the count is obeyed. */
    const uint64_t first = MODEL_START / REGION_BYTES, count = first + MODEL_REGIONS - 1;
    g_autofree uint8_t *bitmap = g_malloc0(count / 8 + 1);
    must(tree_mark_regions(site->store, CTX, &version->tree, bitmap, count, &error));
    uint64_t stored = 0;
    for (uint64_t index = first; index < first + MODEL_REGIONS; index++) {
        Region region;
        must(tree_read_region(site->store, CTX, &version->tree, index, &region, &error));
        const uint32_t *expected = version->pages + (index - first) * REGION_PAGES;
        for (size_t i = 0; i < REGION_PAGES; i++) {
            g_assert_cmpuint(region.pages[i].kind, ==, MIN(expected[i], PAGE_STORED));
            stored += expected[i] >= PAGE_STORED;
        }
        g_assert_cmpint(bitmap[index / 8] >> index % 8 & 1, ==,
                        index < count && !bytes_are_zero(expected, REGION_PAGES * sizeof *expected));
    }
    g_assert_cmpuint(version->tree.stored_pages, ==, stored);
}

static Tree filled(Site *site, const Tree *from, uint64_t offset, uint64_t size, PageKind kind,
                   uint64_t *added)
{
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autoptr(TreeEditor) editor = tree_editor_new(site->store, writer, from);
    Tree tree;
    must(tree_editor_fill(editor, CTX, offset, size, kind, &error));
    must(tree_editor_finish(editor, CTX, &tree, &error) && store_writer_flush(writer, CTX, &error));
    *added = store_writer_added_bytes(writer);
    return tree;
}

static void test_against_a_flat_model(Site *site, const void *data)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    enum {
        KEPT = 4
    };
    g_autofree Version *versions = g_new0(Version, KEPT);
    for (int round = 0; round < 60; round++) {
        Version *version = &versions[pick(random, KEPT)];
        memmove(version, &versions[pick(random, KEPT)], sizeof *version);
        edit_randomly(site, version, random);
        assert_matches(site, version);
    }
    for (size_t i = 0; i < KEPT; i++) {
        assert_matches(site, &versions[i]);
        uint64_t added;
        Tree none =
            filled(site, &versions[i].tree, MODEL_START, MODEL_PAGES * PAGE_BYTES, PAGE_ABSENT, &added);
        g_assert_true(tree_is_empty(&none) && none.stored_pages == 0 && added == 0);
    }
}

static PageKind kind_at(Site *site, const Tree *tree, uint64_t offset)
{
    Region region;
    must(tree_read_region(site->store, CTX, tree, offset / REGION_BYTES, &region, &error));
    return region.pages[offset % REGION_BYTES / PAGE_BYTES].kind;
}

static void test_huge_fills(Site *site, const void *data)
{
    uint64_t added;
    Tree all = filled(site, &(Tree){ 0 }, 0, TREE_MAX_BYTES, PAGE_ZERO, &added);
    g_assert_cmpint(kind_at(site, &all, TREE_MAX_BYTES - PAGE_BYTES), ==, PAGE_ZERO);
    g_assert_cmpint(kind_at(site, &all, TREE_MAX_BYTES), ==, PAGE_ABSENT);

    Tree holed = filled(site, &all, PAGE_BYTES, TIB, PAGE_ABSENT, &added);
    g_assert_cmpuint(added, <, 4 * KIB);
    g_assert_cmpint(kind_at(site, &holed, 0), ==, PAGE_ZERO);
    g_assert_cmpint(kind_at(site, &holed, PAGE_BYTES), ==, PAGE_ABSENT);
    g_assert_cmpint(kind_at(site, &holed, TIB), ==, PAGE_ABSENT);
    g_assert_cmpint(kind_at(site, &holed, TIB + PAGE_BYTES), ==, PAGE_ZERO);

    Tree mended = filled(site, &holed, PAGE_BYTES, TIB, PAGE_ZERO, &added);
    g_assert_cmpmem(&mended, sizeof mended, &all, sizeof all);
}

static void test_bad_changes(Site *site, const void *data)
{
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autoptr(TreeEditor) editor = tree_editor_new(site->store, writer, &(Tree){ 0 });
    must(tree_editor_write(editor, CTX, MIB, "x", 1, &error));
    must_fail(tree_editor_write(editor, CTX, MIB, "x", 1, &error), BERTH_ERROR_INVALID, "follows");
    must_fail(tree_editor_fill(editor, CTX, 0, MIB, PAGE_ZERO, &error), BERTH_ERROR_INVALID, "follows");
    must_fail(tree_editor_write(editor, CTX, GIB + 1, "x", 1, &error), BERTH_ERROR_INVALID, "begin a page");
    must_fail(tree_editor_write(editor, CTX, TREE_MAX_BYTES, "x", 1, &error), BERTH_ERROR_INVALID, "16 TiB");
    must_fail(tree_editor_fill(editor, CTX, GIB, UINT64_MAX, PAGE_ZERO, &error), BERTH_ERROR_INVALID,
              "16 TiB");
}

static void test_scattered_pages_share_chunks(Site *site, const void *data)
{
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autoptr(TreeEditor) editor = tree_editor_new(site->store, writer, &(Tree){ 0 });
    for (uint64_t i = 0; i < 32; i++) {
        uint8_t page[PAGE_BYTES];
        fill_noise(page, sizeof page, i);
        must(tree_editor_write(editor, CTX, 7 * i * PAGE_BYTES, page, sizeof page, &error));
    }
    Tree tree;
    Region region;
    must(tree_editor_finish(editor, CTX, &tree, &error) && store_writer_flush(writer, CTX, &error));
    must(tree_read_region(site->store, CTX, &tree, 0, &region, &error));
    g_assert_cmpuint(region.chunk_count, ==, 2);
    g_assert_cmpuint(store_writer_added_bytes(writer), <, 33 * PAGE_BYTES);
    g_assert_cmpuint(site_file_count(site), ==, 1);
}

static void test_whole_groups_deduplicate(Site *site, const void *data)
{
    g_autoptr(GBytes) group = noise(CHUNK_MAX_BYTES, 1);
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autoptr(TreeEditor) editor = tree_editor_new(site->store, writer, &(Tree){ 0 });
    for (uint64_t i = 1; i <= 10; i++) {
        uint64_t offset = i * (MIB + CHUNK_MAX_BYTES);
        must(tree_editor_write(editor, CTX, offset - PAGE_BYTES, &i, sizeof i, &error));
        must(tree_editor_write(editor, CTX, offset, g_bytes_get_data(group, NULL), CHUNK_MAX_BYTES, &error));
    }
    Tree tree;
    must(tree_editor_finish(editor, CTX, &tree, &error) && store_writer_flush(writer, CTX, &error));
    g_assert_cmpuint(store_writer_added_bytes(writer), <, CHUNK_MAX_BYTES + 4 * KIB);
}

/* With every chunk gone but the nodes on one path, an edit of that path still works. */
static void test_edit_reads_only_its_path(Site *site, const void *data)
{
    uint64_t added;
    Tree far = filled(site, &(Tree){ 0 }, TIB, PAGE_BYTES, PAGE_ZERO, &added);
    g_autoptr(GPtrArray) first = site_files(site);
    Tree both = filled(site, &far, PAGE_BYTES, PAGE_BYTES, PAGE_ZERO, &added);
    must(site->objects->remove(site->objects, CTX, first->pdata[0], &error));
    site_empty_cache(site);

    Tree edited = filled(site, &both, MIB + 2 * PAGE_BYTES, PAGE_BYTES, PAGE_ZERO, &added);
    g_assert_cmpint(kind_at(site, &edited, PAGE_BYTES), ==, PAGE_ZERO);
    Region region;
    must_fail(tree_read_region(site->store, CTX, &edited, TIB / MIB, &region, &error), BERTH_ERROR_CORRUPT,
              first->pdata[0]);
}

static void assert_blob_holds(Site *site, const Blob *blob, GBytes *expected)
{
    g_autoptr(GBytes) bytes = NULL;
    must(bytes = blob_get_bytes(site->store, CTX, blob, &error));
    g_assert_true(g_bytes_equal(bytes, expected));
}

static void test_blobs(Site *site, const void *data)
{
    static const size_t sizes[] = { 0, 1, PAGE_BYTES, PAGE_BYTES + 1, MIB - 1, MIB, 40 * MIB + 5 };
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    Blob blob;
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        g_autoptr(GBytes) bytes = noise(sizes[i], i);
        must(blob_put_bytes(site->store, writer, CTX, bytes, &blob, &error));
        must(store_writer_flush(writer, CTX, &error));
        assert_blob_holds(site, &blob, bytes);
    }
    g_assert_cmpint(site_number(site, "SELECT max(size_bytes) FROM packs"), <=, 32 * MIB);

    blob.size_bytes = MIB;
    must_fail(blob_get_bytes(site->store, CTX, &blob, &error), BERTH_ERROR_CORRUPT, "beyond its end");
    blob.size_bytes = TIB;
    must_fail(blob_get_bytes(site->store, CTX, &blob, &error), BERTH_ERROR_TOO_LARGE, "too large");
}

static void test_sparse_file(Site *site, const void *data)
{
    auto_fd int fd = fs_open_unlinked(site->directory, NULL);
    must(io_pwrite_all(fd, "across", 6, 3 * MIB - 3, &error) &&
         io_pwrite_all(fd, "end", 3, 9 * MIB + 7, &error));
    g_autoptr(GBytes) contents = fs_read_fd(fd, GIB, NULL);

    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    Blob from_file, from_bytes, longer;
    must(blob_put_file(site->store, writer, CTX, fd, &from_file, &error));
    must(blob_put_bytes(site->store, writer, CTX, contents, &from_bytes, &error));
    g_assert_cmpint(ftruncate(fd, 100 * GIB), ==, 0);
    must(blob_put_file(site->store, writer, CTX, fd, &longer, &error) &&
         store_writer_flush(writer, CTX, &error));

    assert_blob_holds(site, &from_file, contents);
    g_assert_cmpuint(from_file.tree.stored_pages, ==, 3);
    g_assert_cmpmem(&from_file, sizeof(Blob), &from_bytes, sizeof(Blob));
    g_assert_cmpmem(&from_file.tree, sizeof(Tree), &longer.tree, sizeof(Tree));
    g_assert_cmpuint(longer.size_bytes, ==, 100 * GIB);
}

/* Each of its trees is different, and outlives a collection. */
static void test_manifest(Site *site, const void *data)
{
    Manifest manifest = {
        "base",
        "sha256:00",
        "user",
        .system_disk_digest = { { 4 } },
        .guest_protocol = 5,
        .resources = { 6, 7, 8 },
        .fingerprint = "qemu",
        .generation = 9,
        .sandbox = { { 10 } },
    };
    Blob disk, shared, memory;
    Blob *blobs[] = { &manifest.kernel,
                      &manifest.initramfs,
                      &manifest.system_disk,
                      &manifest.template_disk,
                      &manifest.state,
                      &manifest.env,
                      &disk,
                      &shared,
                      &memory };
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(blobs); i++) {
        g_autoptr(GBytes) bytes = noise(100 + i, i);
        must(blob_put_bytes(site->store, writer, CTX, bytes, blobs[i], &error));
    }
    manifest.disk = disk.tree;
    manifest.shared_memory = shared.tree;
    manifest.memory = memory.tree;
    Key root = site_commit(site, writer, "it", &manifest);
    g_assert_cmpuint(site_collect(site, 0).chunks_removed, ==, 0);

    g_autoptr(Manifest) got = NULL;
    must(got = manifest_get(site->store, CTX, &root, &error));
    g_autoptr(Manifest) copy = manifest_copy(got);
    g_autofree char *text =
        g_strdup_printf("%s %s %s %u %u %u %u %u %s %u %u", copy->template_name, copy->template_digest,
                        copy->user, copy->system_disk_digest.bytes[0], copy->guest_protocol,
                        copy->resources.vcpus, copy->resources.memory_mib, copy->resources.disk_mib,
                        copy->fingerprint, copy->generation, copy->sandbox.bytes[0]);
    g_assert_cmpstr(text, ==, "base sha256:00 user 4 5 6 7 8 qemu 9 10");
    g_autoptr(GArray) before = manifest_trees(&manifest);
    g_autoptr(GArray) after = manifest_trees(copy);
    g_assert_cmpmem(before->data, before->len * sizeof(Tree), after->data, after->len * sizeof(Tree));

    g_assert_true(manifest_has_memory(copy));
    manifest_drop_memory(copy);
    g_assert_true(!manifest_has_memory(copy) && tree_is_empty(&copy->memory) &&
                  tree_is_empty(&copy->shared_memory));
    g_assert_false(tree_is_empty(&copy->disk));
}

static void test_refused_manifests(Site *site, const void *data)
{
    g_autoptr(StoreWriter) writer = site_writer(site, 1);
    g_autofree char *long_name = g_strnfill(CHUNK_MAX_BYTES, 'x');
    Key newer, other;
    must_fail(manifest_put(writer, CTX, &(Manifest){ long_name }, &other, &error), BERTH_ERROR_TOO_LARGE,
              "manifest");

    RecordType future = manifest_record;
    future.version = 2;
    must(record_put(&future, writer, CTX, &(Manifest){ 0 }, &newer, &error));
    must(store_writer_put(writer, CTX, "hello", 5, &other, &error) &&
         store_writer_flush(writer, CTX, &error));
    must_fail(manifest_get(site->store, CTX, &newer, &error), BERTH_ERROR_UNSUPPORTED, "version 2");
    must_fail(manifest_get(site->store, CTX, &other, &error), BERTH_ERROR_CORRUPT, "not a manifest");
    must_fail(manifest_get(site->store, CTX, &(Key){ { 1 } }, &error), BERTH_ERROR_CORRUPT, "is missing");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_SITE_TEST(against_a_flat_model);
    ADD_SITE_TEST(huge_fills);
    ADD_SITE_TEST(bad_changes);
    ADD_SITE_TEST(scattered_pages_share_chunks);
    ADD_SITE_TEST(whole_groups_deduplicate);
    ADD_SITE_TEST(edit_reads_only_its_path);
    ADD_SITE_TEST(blobs);
    ADD_SITE_TEST(sparse_file);
    ADD_SITE_TEST(manifest);
    ADD_SITE_TEST(refused_manifests);
    return g_test_run();
}
