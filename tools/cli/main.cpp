#include <serve/study/catalogue.hpp>
#include <serve/study/program.hpp>

int main(int argc, char** argv) { return serve::servelab_main(serve::shipped_policies(), argc, argv); }
