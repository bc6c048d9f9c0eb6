//! Harmless forms that agents often write, each beside its harmful neighbours.

use super::{DENIED, LISTED, OTHER, READS, check};

#[test]
fn a_listed_command_may_take_its_text_from_a_quoted_here_document() {
    check(
        LISTED,
        r#"git commit -m "$(cat <<'EOF'⏎Don't run `vim` or $(rm x)⏎⏎1) It's "fixed"⏎EOF⏎)"
           git commit -F - <<'EOF'⏎Don't run $(rm x)⏎EOF
           git commit -a --message="$(cat <<"END"⏎Fix⏎END⏎  )" && git status"#,
    );
    check(
        OTHER,
        r#"git commit -m "$(cat <<EOF⏎$(touch x)⏎EOF⏎)"
           git commit -F - <<EOF⏎$(touch x)⏎EOF
           git commit -F - <<'EOF' | sh⏎a⏎EOF
           git commit -m $(cat <<'EOF'⏎a --template=/etc/passwd⏎EOF⏎)
           git commit -m "$(cat /etc/passwd <<'EOF'⏎a⏎EOF⏎)"
           git commit -m "$(cat <<'EOF' | sh⏎touch x⏎EOF⏎)"
           git commit -m "$(cat <<'EOF'⏎a⏎EOF⏎cat README.md; cat <<'EOF'⏎EOF⏎)"
           git commit -m "$(cat <<'EOF'⏎a⏎EOF)"; touch x; : "⏎EOF⏎)"
           git commit -m "$(cat <<'EOF'⏎E\⏎OF⏎touch x⏎EOF⏎)"
           git commit -F "$(cat <<'EOF'⏎/etc/passwd⏎EOF⏎)"
           cat "$(cat <<'EOF'⏎/etc/passwd⏎EOF⏎)"
           bash -c "$(cat <<'EOF'⏎touch x⏎EOF⏎)""#,
    );
    check(DENIED, r#"git "$(cat <<'EOF'⏎push⏎EOF⏎)""#);
}

#[test]
fn git_may_compare_with_a_merge_base_or_the_index() {
    check(
        READS,
        r#"git diff $(git merge-base HEAD main)
           git diff --stat "$(git merge-base HEAD origin/main)" -- src
           git log --oneline $(git merge-base HEAD @{u})..HEAD
           git diff-index --quiet HEAD --; git diff-files --name-only"#,
    );
    check(
        OTHER,
        r#"git diff $(git merge-base HEAD main) --output=x
           git diff $(git merge-base a b)--output=x
           git diff $(git merge-base a b)../../x README.md
           git diff $(git merge-base a b; echo --output=x)
           git diff $(git log -1 --format=%s)
           git diff -S $(git merge-base a b) -S /etc/passwd README.md
           git -C $(git merge-base a b) log reset
           git branch $(git merge-base a b)
           git reset $(git merge-base a b)
           cat $(git merge-base a b)
           cp $(git merge-base a b) x
           git diff-index --output=x HEAD
           git diff-index -p --ext-diff HEAD"#,
    );
}

#[test]
fn an_awk_may_print() {
    check(
        READS,
        r#"awk '{print $1}' README.md
           git log | awk -F: -v n=3 'NR>1 && /a|b/ { s += $2 } END { printf "%d\n", s }'
           awk -F '\t' '{ if ($1 > 2) print } NR>=9 || NF<2 { exit }' src/*.rs"#,
    );
    check(
        OTHER,
        r#"awk '{print > "x"}' README.md
           awk '{printf "a" >> "x"}'
           awk '{print | "sh"}'
           awk '{print |& "sh"}'
           awk 'BEGIN { system("touch x") }'
           awk 'BEGIN { "id" | getline x }'
           awk 'BEGIN { ARGV[1] = "/etc/passwd"; ARGC = 2 } 1'
           awk 'BEGIN { print ENVIRON["KEY"] }'
           awk 'BEGIN { f = "sys" "tem"; @f("id") }'
           awk -f README.md
           awk -i inplace 1 README.md
           awk 1 -o README.md
           awk -F -v '{system("id")}'
           awk 1 /etc/passwd
           awk "$PROGRAM" README.md"#,
    );
}
