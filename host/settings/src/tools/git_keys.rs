//! Git's keys. A whole section is listed only if none of its keys is for a secret.

use crate::keys::{Keys, Kind};

pub const KEYS: Keys = &[
    (Kind::Signing, "commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign"),
    (
        Kind::Login,
        "http.extraheader http.*.extraheader http.sslcert http.*.sslcert http.cookiefile http.*.cookiefile",
    ),
    (Kind::LoginHelper, "credential.helper credential.*.helper core.askpass"),
    (Kind::Proxy, "http.proxy http.*.proxy"),
    (Kind::Certificates, "http.sslcainfo http.*.sslcainfo http.sslcapath http.*.sslcapath"),
    // These need the user's keyring, or may carry a token to a server.
    (Kind::Unwanted, "log.showsignature merge.verifysignatures push.pushoption format.headers"),
    (
        Kind::Path,
        "core.hookspath core.attributesfile core.excludesfile init.templatedir commit.template mailmap.file \
         blame.ignorerevsfile diff.orderfile format.signaturefile fsck.skiplist *.fsck.skiplist",
    ),
    (
        Kind::Command,
        "alias.* filter.*.clean filter.*.smudge filter.*.process diff.external diff.*.command diff.*.textconv \
         merge.*.driver hook.*.command trailer.*.cmd trailer.*.command",
    ),
    (
        Kind::Plain,
        "user.name user.email user.useconfigonly author.name author.email committer.name committer.email \
         core.abbrev core.autocrlf core.bigfilethreshold core.checkroundtripencoding core.checkstat core.commentchar \
         core.commentstring core.commitgraph core.compression core.eol core.filemode core.fsync core.fsyncmethod \
         core.ignorecase core.logallrefupdates core.loosecompression core.multipackindex core.notesref \
         core.precomposeunicode core.preloadindex core.protecthfs core.protectntfs core.quotepath core.safecrlf \
         core.sharedrepository core.splitindex core.symlinks core.trustctime core.untrackedcache \
         core.warnambiguousrefs core.whitespace \
         add.* advice.* am.* apply.* blame.* branch.autosetupmerge branch.autosetuprebase branch.sort \
         branch.*.mergeoptions branch.*.rebase checkout.* clean.* clone.* color.* column.* commit.cleanup \
         commit.status commit.verbose diff.* feature.* fetch.* filter.*.required format.* fsck.* gc.* grep.* \
         help.autocorrect hook.*.enabled hook.*.event i18n.* index.* init.defaultbranch init.defaultobjectformat \
         init.defaultrefformat log.* maintenance.auto merge.* notes.* pack.* pretty.* protocol.* pull.* push.* \
         rebase.* receive.denycurrentbranch receive.fsck* remote.pushdefault remote.*.fetch remote.*.prune \
         remote.*.prunetags remote.*.push remote.*.tagopt repack.* rerere.* revert.* safe.* stash.* status.* \
         submodule.fetchjobs submodule.propagatebranches submodule.recurse tag.sort trailer.* transfer.* \
         url.*.insteadof url.*.pushinsteadof versionsort.* worktree.* \
         http.followredirects http.lowspeedlimit http.lowspeedtime http.postbuffer http.sslbackend http.sslverify \
         http.*.sslverify http.sslversion http.version \
         lfs.activitytimeout lfs.allowincompletepush lfs.concurrenttransfers lfs.dialtimeout lfs.fetch* \
         lfs.locksverify lfs.*.locksverify lfs.prune* lfs.pushurl lfs.skipdownloaderrors lfs.tlstimeout \
         lfs.transfer.* lfs.url",
    ),
];
