# Programs over the library. They are apart from it so that a program of your own need not wait for them to compile.
set(json nlohmann_json::nlohmann_json)

_serve_add_layer(server FOLDER tools/server/ LINKS catalogue LIBRARIES ${json} Boost::headers OpenSSL::Crypto
                 PkgConfig::prometheus Threads::Threads COLD)
target_compile_definitions(serve_server PRIVATE BOOST_ASIO_NO_DEPRECATED)
_serve_add_layer(run FOLDER tools/run/ LINKS catalogue results LIBRARIES ${json} COLD)
_serve_add_layer(eval FOLDER tools/eval/ LINKS run policy_headers LIBRARIES ${json} COLD)
_serve_add_layer(study FOLDER tools/study/ STAGES plan run table figures page LINKS eval
                 LIBRARIES ${json} tomlplusplus::tomlplusplus Boost::headers COLD)
_serve_embed(serve_study shipped_studies BASE ../bench/studies FILES ../bench/studies/*/*.toml ../bench/studies/*/*.csv)

_serve_add_layer(calibrate FOLDER tools/calibrate/ LINKS study LIBRARIES ${json} Threads::Threads WARM)
_serve_add_layer(plan FOLDER tools/plan/ LINKS study LIBRARIES ${json} Threads::Threads COLD)

_serve_add_layer(program FOLDER tools/cli/ HEADERS study/program.hpp LINKS server calibrate plan EXCLUDE "/main\\.cpp$"
                 LIBRARIES ${json} CLI11::CLI11 COLD)
target_link_libraries(serve_program PUBLIC serve serve_fleet_policies)
_serve_embed(serve_program starter_files BASE ../examples FILES ../examples/starter/* ../examples/policies/*/*.hpp)
_serve_embed(serve_program key_files BASE cli/keys FILES cli/keys/*.toml)
file(RELATIVE_PATH package_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/serve)
target_compile_definitions(serve_program PRIVATE SERVE_PACKAGE_FROM_PROGRAM="${package_from_program}")
