"""Column headers by role, in the languages and spellings that files use."""

import re
import unicodedata

# Headers as `normalise_header` returns them. If a file has two for a role, the earlier wins.
_HEADERS_BY_ROLE = {
    "date": """ts datetime timeopen timestamp date tradedate tradingdate tradingday tradetime
        gmttime localtime opentime timeutc dateutc observationdate dtyyyymmdd dlycaldt mthcaldt
        windowstart snappedat day dt datum fecha data tarih tanggal ngày дата
        日期 交易日期 交易日 交易时间 日付 日付け 日時 年月日 날짜 일자 일시 거래일""",
    "time": "time 时间 時間 時刻 시간 시각 zeit uhrzeit",
    "symbol": """symbol tscode ticker code tic stockcode symbolcode instrument pair secid
        股票代码 证券代码 代码 股票代號 證券代號 銘柄コード コード 종목코드 티커 단축코드""",
    "name": "name stock asset",
    "timeframe": "timeframe",
    "open": """open openprice openingprice bidopen openbid o dlyopen openprc eröffnung eröffn
        apertura abertura ouverture ouv otwarcie öppen açılış pembukaan mở откр
        开盘 开盘价 開盤 開盤價 開市 始値 시가""",
    "high": """high highprice bidhigh highbid h dlyhigh askhi max hoch máximo máxima massimo
        plushaut haut hoog högst högsta najwyzszy yüksek tertinggi cao макс
        最高 最高价 最高價 高 高値 고가""",
    "low": """low lowprice bidlow lowbid l dlylow bidlo min tief mínimo mínima minimo
        plusbas bas laag lägst lägsta najnizszy düşük terendah thấp мин
        最低 最低价 最低價 低 安値 저가""",
    "close": """dlyprc mthprc prc close closeprice closingprice closelast bidclose closebid last
        lastprice pxlast settle settlement c dlyclose schluss schlusskurs zuletzt cierre
        fechamento último ultimo clôture dernier laatste senaste ostatnio zamkniecie şimdi
        terakhir lầncuối цена 收盘 收盘价 收盤 收盤價 收市 終値 종가 현재가 price value rate""",
    "adj_close": """adjclose adjustedclose adjustmentclose closeadj adjusted
        調整後終値 終値調整値 수정종가""",
    "adj_factor": "adjfactor adjustmentfactor 复权因子",
    "prev_close": "preclose prevclose 前收盘 前收盘价 昨收 昨收价",
    "volume": """volume tickvol tickvolume vol totalvolume basevolume volumefrom sharestraded
        dlyvol mthvol v vo volumen volym wol wolumen hac hacim kl объём объем
        成交量 交易量 成交股數 出来高 売買高 거래량""",
    "trading": "tradestatus",
    "special_treatment": "isst",
}
ROLES = {name: role for role, names in _HEADERS_BY_ROLE.items() for name in names.split()}
RANKS = {name: rank for rank, name in enumerate(ROLES)}
NUMBER_ROLES = ("open", "high", "low", "close", "adj_close", "adj_factor", "prev_close", "volume")

# Columns that are known to hold no price or volume, and so are skipped without a note.
IGNORED_HEADERS = {"", "index", "unnamed0", "openint", "per", "ignore"}

# Zones as headers name them, as in `Time (EET)`.
HEADER_ZONES = {
    "gmt": "UTC",
    "utc": "UTC",
    "eet": "Europe/Athens",
    "cet": "Europe/Berlin",
    "est": "America/New_York",
    "et": "America/New_York",
    "jst": "Asia/Tokyo",
    "kst": "Asia/Seoul",
}


def normalise_header(header: str) -> str:
    """A column's name without case, punctuation, numbering or a bracketed unit."""
    text = unicodedata.normalize("NFKC", header).lower()
    return re.sub(r"^\d\. |(?<=.)[(\[].*[)\]]|[\W_]", "", text)


def infer_script_market(text: str) -> str | None:
    """The market that the script of a header or file name suggests."""
    if re.search("[가-힣]", text):
        return "kr"
    return "cn" if re.search("[收盘盤]", text) else None
