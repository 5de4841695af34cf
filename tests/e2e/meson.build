executable('import_image', 'import_image.c', dependencies: oci_dep)
