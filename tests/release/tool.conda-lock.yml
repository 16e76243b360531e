version: 1
metadata:
  content_hash:
    linux-64: 85730567ac4b679ac4b3133e3682b38f9f0ec13846e54307ba0368f3cfc3cff2
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms:
  - linux-64
  sources:
  - tool
  custom_metadata:
    hpcenv: '{"name": "tool", "request": {"conda": ["greeter"]}, "variables": {"MOOD":
      "good"}, "channels": {"file:///mirror/conda-forge": "conda-forge"}}'
package:
- name: greeter
  version: '1.0'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: file:///mirror/conda-forge/noarch/greeter-1.0-0.tar.bz2
  hash:
    md5: ae632b5e85235573030907ea94221bd3
    sha256: 6acc52d2aab8be85a40bb1e23700e0cf104130f3775c8ac29b3cd55a107980b5
  category: main
  optional: false
