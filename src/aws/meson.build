aws_deps = [http_dep]
aws_sources = files(
  'client.c',
  'credentials.c',
  'endpoint.c',
  'profile.c',
  'sigv4.c',
  'sources.c',
  'xml.c',
)

aws_dep = declare_dependency(
  link_with: static_library('aws', aws_sources, dependencies: aws_deps),
  dependencies: aws_deps)
