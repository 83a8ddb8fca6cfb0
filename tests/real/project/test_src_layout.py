"""The spec of `geng init`, with a new environment in each worktree that pip fills."""

from tests.tools.test_init import PACKAGE, UNITTEST, Init

# A build backend that needs no download, so that pip makes a real editable install offline.
BACKEND = """
    import os, zipfile

    def build_editable(folder, config_settings=None, metadata_directory=None):
        with zipfile.ZipFile(os.path.join(folder, "shop-1-py3-none-any.whl"), "w") as wheel:
            wheel.writestr("shop.pth", os.path.abspath("src"))
            wheel.writestr("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n")
            wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr("shop-1.dist-info/RECORD", "")
        return "shop-1-py3-none-any.whl"
"""


class SrcLayout(Init):
    def test_the_spec_tests_the_worktree_of_a_src_layout_and_repairs_it(self):
        self.program(
            "claude",
            """
            if [ "$GENG_NODE" = implement ]; then echo "PRICE = -20" > src/shop.py; fi
            if [ "$GENG_NODE" = fix ]; then echo "PRICE = 2" > src/shop.py; fi
            echo '{"is_error": false, "result": "VERDICT: ok"}'
        """,
        )
        build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        files = {"backend.py": BACKEND, "src/shop.py": "PRICE = 1\n", "tests/test_shop.py": UNITTEST}
        self.propose({**files, "pyproject.toml": PACKAGE + build})
        self.geng("run", "geng.toml", "--goal", "Double the price", env={"PIP_NO_INDEX": "1"})
        self.assertEqual(self.git("show", "geng/review:src/shop.py"), "PRICE = 2")
        self.assertEqual(self.git("diff", "--name-only", "main", "geng/review"), "src/shop.py")
