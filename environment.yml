# Everything that a build needs, for a machine on which you are not root. See docs/tutorial.md.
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
  - eigen
  - fmt
  - howardhinnant_date
  - icu
  - libboost-devel
  - libcurl
  - nlohmann_json
  - openssl
  - pcre2
  - prometheus-cpp
  - tomlplusplus
  # For the tests, as a hub to download from.
  - cpp-httplib
  # Optional: the figures.
  - gnuplot
  # Optional: the site of `./dev docs`.
  - doxygen
  - python>=3.11
