oci_deps = [
  gateway_dep,
  dependency('com_err', include_type: 'system'),
  dependency('ext2fs', version: '>= 1.47', include_type: 'system'),
  dependency('libarchive', include_type: 'system'),
  dependency('liblzma', include_type: 'system'),
  dependency('libzstd', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  meson.get_compiler('c').find_library('bz2', has_headers: 'bzlib.h'),
]

# In the server: finding an image, and fetching its bytes.
oci_sources = files(
  'challenge.c', 'digest.c', 'fetcher.c', 'import.c', 'location.c', 'manifest.c', 'protocol.c', 'reference.c',
  'registry.c', 'saved.c', 'source.c', 'worker.c',
)

# In the confined process: from those bytes to a filesystem.
oci_sources += files(
  'blocks.c', 'decompress.c', 'ext4.c', 'ext4_directory.c', 'ext4_format.c', 'layer.c', 'listing.c',
  'member.c', 'tar.c', 'tree.c', 'unpack.c',
)

oci_dep = declare_dependency(
  link_with: static_library('oci', oci_sources, dependencies: oci_deps),
  dependencies: oci_deps)
