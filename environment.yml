# Everything that a build needs, for a machine on which you are not root. See docs/install.md.
name: servelab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx>=12
  - cmake>=3.22
  - ninja
  - make
  - pkg-config
  - cli11
  - cpp-httplib
  - eigen
  - fmt
  - howardhinnant_date
  - libboost-devel
  - libcurl
  - libutf8proc
  - nlohmann_json
  - openssl
  - pcre2
  - tomlplusplus
  # Optional: the figures.
  - gnuplot
