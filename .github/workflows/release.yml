# Builds `sim` for a tag such as v0.1.0, and attaches the archives to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
      - name: Check that the tag is the crate's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "sandtable") | .version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has version $version"
            exit 1
          fi
      - run: .ci/run --release

  build:
    strategy:
      matrix:
        include:
          # Static, so that it also runs on the hosts that it is copied to.
          - { os: ubuntu-latest, target: x86_64-unknown-linux-musl }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      PROGRAM: sim${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET" --no-self-update
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: cargo build --release --locked --target "$TARGET"
      - name: Try it outside the checkout, and pack it
        run: |
          folder="$RUNNER_TEMP/sandtable-$TARGET"
          mkdir "$folder"
          cp "target/$TARGET/release/$PROGRAM" README.md LICENSE "$folder"
          (cd "$(mktemp -d)" && "$folder/$PROGRAM" init && "$folder/$PROGRAM" run scenario.toml && "$folder/$PROGRAM" fuzz)
          "$folder/$PROGRAM" schema > "$folder/scenario.schema.json"
          (cd "$RUNNER_TEMP" && tar -czf - "sandtable-$TARGET") > "sandtable-$TARGET.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: sandtable-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [verify, build]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: sha256sum sandtable-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" sandtable-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
